"""Calls into Airflow from a trigger's thread, over the triggerer's own end of the socket to its supervisor."""

import asyncio
import socket

import pytest

from airflow_provider_xws.airflow_io.compat import from_trigger


@pytest.mark.needs_airflow("3.2", before="3.3", reason="its threads take a lock that the loop takes too")
@pytest.mark.timeout(30)
def test_a_callback_can_mask_a_secret_while_a_thread_waits_for_airflow(monkeypatch):
    """Every asynchronous look-up of a connection masks its password."""
    import msgspec
    from airflow.jobs.triggerer_job_runner import TriggerCommsDecoder
    from airflow.sdk.execution_time import comms, task_runner
    from airflow.sdk.log import mask_secret

    async def read_a_variable():
        (reader, writer), (requests, replies) = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
        decoder = TriggerCommsDecoder(async_reader=reader, async_writer=writer, socket=None)
        monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", decoder, raising=False)
        call = asyncio.create_task(from_trigger(decoder.send, comms.GetVariable(key="region")))
        await requests.read(1)

        mask_secret("a-password")

        reply = msgspec.msgpack.encode([0, comms.VariableResult(key="region", value="eu").model_dump(), None])
        replies.write(len(reply).to_bytes(4) + reply)
        return (await call).value

    assert asyncio.run(read_a_variable()) == "eu"
