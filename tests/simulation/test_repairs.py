from tests.simulation.repairs import Story


def test_crashes_and_lost_replies_make_no_second_repair_and_no_second_run():
    judges = [Story(seed).play() for seed in range(300)]
    assert {seed: judge.faults for seed, judge in enumerate(judges) if judge.faults} == {}
    assert sum(judge.repairs for judge in judges) > 300
    assert sum(judge.cancels for judge in judges) > 30
    assert sum(judge.doubts for judge in judges) > 0
