from tests.simulation.repairs import Died, Story


def test_crashes_and_lost_replies_make_no_second_repair_and_no_second_run():
    judges = [Story(seed).play() for seed in range(300)]
    assert {seed: judge.faults for seed, judge in enumerate(judges) if judge.faults} == {}
    assert sum(judge.repairs for judge in judges) > 300
    assert sum(judge.cancels for judge in judges) > 30
    assert sum(judge.doubts for judge in judges) > 0


def test_a_worker_that_dies_as_it_records_a_doubt_has_named_the_run():
    class DiesThen(Story):
        logged = None

        async def set(self, key, value):
            await super().set(key, value)
            if value["reported"] and value["run_id"] is None and self.logged is None:
                self.logged = self._log.doubt or ""
                raise Died

    story = DiesThen(29)
    judge = story.play()
    assert f"Run {story.job.launched[0].run_id} " in story.logged
    assert (judge.faults, judge.doubts, judge.starts) == ([], 1, 1)
