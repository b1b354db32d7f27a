"""The SDK's commands, with their input, output and signals."""

import hashlib
import random
import signal
import subprocess

import pytest
from vercel import sandbox as sdk

from support import IS_ASYNC, refused, shell


async def test_run_gives_output_and_status(runner):
    script = "echo $WORD $PWD; printf wrong >&2; exit 3"
    done = await runner.run_process("sh", ["-c", script], cwd="/tmp", env={"WORD": "é"}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "é /tmp\n", "wrong")
    with pytest.raises(subprocess.CalledProcessError):
        done.check_returncode()


async def test_run_streams_to_our_own_output(shared, capsys):
    await shared.run_process("sh", ["-c", "yes € | head -n 100000; echo wrong >&2"])
    assert capsys.readouterr() == ("€\n" * 100_000, "wrong\n")


async def test_run_with_sudo(shared):
    assert await shell(shared, "id -u", sudo=True) == "0"


async def test_run_with_a_timeout(shared):
    assert (await shared.run_process("sleep", ["600"], kill_after=0.1)).returncode == 137


async def test_run_a_missing_program(shared):
    with refused(400, "executable_not_found"):
        await shared.run_process("no-such-program")


async def test_detached_commands_are_found_listed_and_replayed(runner):
    started = await runner.create_process("echo", ["again"])
    assert await started.wait() == 0
    found = await runner.get_process(started.id, wait=True)
    assert await found.communicate() == ("again\n", "")
    assert (await runner.query_processes())[0].id == started.id


async def test_detached_output_is_read_while_the_command_runs(shared):
    process = await shared.create_process(
        "sh", ["-c", "echo one; read -r _; echo two"], stdin=subprocess.PIPE
    )
    assert await process.stdout.readline() == "one\n"
    assert (await process.refresh()).status == sdk.ProcessStatus.RUNNING
    await process.stdin.aclose()
    assert await process.stdout.read() == "two\n"
    await process.stdout.aclose()


async def test_signals(shared):
    first, second, third = [await shared.create_process("sleep", ["600"]) for _ in range(3)]
    await first.terminate()
    await second.kill()
    await third.send_signal(signal.SIGUSR1)
    assert [await process.wait() for process in (first, second, third)] == [143, 137, 138]


async def test_stdin_as_one_input(shared):
    content = random.Random(1).randbytes(3 << 20)
    assert await shell(shared, "sha256sum", input=content) == f"{hashlib.sha256(content).hexdigest()}  -"


async def test_stdin_as_a_conversation(shared):
    process = await shared.create_process("cat", stdin=subprocess.PIPE)
    assert IS_ASYNC or process.stdin.writable()
    await process.stdin.send(b"one\n")
    assert await process.stdout.readline() == "one\n"
    assert await process.communicate("two") == ("two", "")


async def test_stdin_that_the_command_leaves_unread(shared):
    assert await shell(shared, "head -c 1", input=b"x" * (3 << 20)) == "x"
