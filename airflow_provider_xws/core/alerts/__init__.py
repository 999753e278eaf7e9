"""Which alerts a barrier owes, and their words. Sending them is runtime/'s job.

deadlines  which periods are late, or at risk
owed       what is new since the last alerts
words      an alert as a person reads it
"""
