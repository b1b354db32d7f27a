"""The SDK's interactive terminal."""

import pytest

from support import IS_ASYNC, shell


async def expect(stream, text):
    seen = b""
    while text not in seen:
        chunk = await stream.receive(4096)
        assert chunk, f"the terminal ended without {text}: {seen}"
        seen += chunk


async def test_terminal_takes_keys_and_a_new_size_and_gives_a_status(runner):
    options = {"cwd": "/tmp", "env": {"WORD": "é"}, "cols": 100, "rows": 30}
    async with runner.open_interactive("sh", **options) as terminal:
        await terminal.stream.send(b"echo $WORD $PWD $TERM $(stty size)\n")
        await expect(terminal.stream, "é /tmp xterm-256color 30 100".encode())
        await terminal.resize(120, 40)
        await terminal.stream.send(b"stty size; exit 5\n")
        await expect(terminal.stream, b"40 120")
        assert await terminal.wait() == 5
        await terminal.aclose()


async def test_terminal_hangs_up_when_it_is_closed(shared):
    script = "exec 9>/tmp/lock; flock 9; echo locked; sleep 600"
    async with shared.open_interactive("sh", ["-c", script]) as terminal:
        await expect(terminal.stream, b"locked")
        if IS_ASYNC:
            with pytest.raises(NotImplementedError):
                await terminal.stream.send_eof()
        else:
            assert (terminal.stream.readable(), terminal.stream.writable()) == (True, True)
            assert terminal.stream.readinto(bytearray()) == 0
        await terminal.stream.aclose()
    await shell(shared, "flock --wait 60 /tmp/lock true")
