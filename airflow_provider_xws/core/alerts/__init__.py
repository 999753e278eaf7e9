"""Which alerts a barrier owes, and their words. Sending them is runtime/'s job.

deadlines  which periods are late, or at risk
owed       what is new since the last alerts
standing   how many periods are late, overdue or failed
together   which alerts of several barriers go as one, and its words
words      an alert as a person reads it
"""
