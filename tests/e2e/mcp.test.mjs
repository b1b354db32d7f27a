// The official MCP client uses the tools, over HTTP and through `forkyard mcp`.

import assert from "node:assert/strict";
import test from "node:test";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { visit } from "./ingress/visitor.mjs";
import { FORKYARD_BIN, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { gate } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { newHolder, newProject } from "./support/teams.mjs";

const ROUTE = "/forkyard/v1/mcp";
const PAGE_BYTES = 32 * 1024;

const server = await startServer({ flags: ENGINE_FLAGS });

const transports = {
  HTTP: (token) =>
    new StreamableHTTPClientTransport(new URL(server.url + ROUTE), {
      requestInit: { headers: { authorization: `Bearer ${token}` } },
    }),
  stdio: (token) =>
    new StdioClientTransport({
      command: FORKYARD_BIN,
      args: ["mcp"],
      env: { FORKYARD_URL: server.url, FORKYARD_TOKEN: token },
    }),
};

/** `use` calls a tool that must succeed and `fail` one that must not. Both give its text. */
async function connect(context, { transport = "HTTP", token = server.token, mode = "legacy" } = {}) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  context.after(() => client.close());
  await client.connect(transports[transport](token));
  const call = (failing) => async (name, parameters, options) => {
    const { isError = false, content } = await client.callTool({ name, arguments: parameters }, options);
    assert.equal(isError, failing, `${name} answered ${content[0].text}`);
    return content[0].text;
  };
  return { client, use: call(false), fail: call(true) };
}

const commandIn = (text) => /cmd_\w+/.exec(text)[0];

for (const transport of Object.keys(transports)) {
  for (const mode of ["legacy", { pin: "2026-07-28" }]) {
    test(`a model fixes a program in a fork, over ${transport} in the ${mode.pin ?? mode} protocol`, async (context) => {
      const { client, use, fail } = await connect(context, { transport, mode });
      assert.match(client.getInstructions(), /fork/);
      const { tools } = await client.listTools();
      assert.equal(tools.length, 18);
      for (const { name, description } of tools) assert.ok(description, name);

      assert.match(await use("create_sandbox", { name: "base" }), /^Created base: running/);
      const program = (code) => ({ path: "src/check", content: `echo é\nexit ${code}\n`, executable: true });
      await use("write_file", { sandbox: "base", ...program(3) });
      const failure = await fail("run", { sandbox: "base", command: "echo oops >&2; src/check" });
      assert.match(failure, /exited with code 3\.\n--- stdout ---\né\n--- stderr ---\noops\n$/);
      assert.match(await use("explain", { sandbox: "base", commandId: commandIn(failure) }), /program exit/);

      assert.match(await use("fork", { sandbox: "base", names: ["fix"] }), /^Created fix: running/);
      await use("write_file", { sandbox: "fix", ...program(0) });
      assert.match(await use("run", { sandbox: "fix", command: "./check", cwd: "src" }), /code 0/);
      assert.match(
        await use("diff", { sandbox: "fix", base: "base" }),
        /^changed \S+check\n[^]*-exit 3\n\+exit 0/,
      );
      assert.match(
        await use("list_files", { sandbox: "fix", path: "src" }),
        /^0755 uid 1000 check \(15 bytes\)/,
      );

      assert.match(await use("stop_sandbox", { sandbox: "base" }), /files are kept/);
      assert.equal(await use("read_file", { sandbox: "base", path: "src/check" }), program(3).content);
      assert.match(await use("list_sandboxes", {}), /^fix: running.*\nbase: stopped/);
      await fail("run", { sandbox: "base", command: "src/check" });
      for (const sandbox of ["base", "fix"]) await use("delete_sandbox", { sandbox });
      assert.equal(await use("list_sandboxes"), "There are no sandboxes.");
    });
  }
}

test("a long command is left running, to be waited for or killed, and holds up no other call", async (context) => {
  const { use, fail } = await connect(context, { transport: "stdio" });
  const sandbox = "long";
  await use("create_sandbox", { name: sandbox });
  const start = (command) => use("run", { sandbox, command, waitSeconds: 1 });
  const [slow, endless] = await Promise.all([start(`${gate()}; echo done`), start("sleep infinity")]);
  assert.match(slow, /still running/);

  const impatient = new AbortController();
  const abandoned = use(
    "wait_command",
    { sandbox, commandId: commandIn(endless) },
    { signal: impatient.signal },
  );
  const waiting = use("wait_command", { sandbox, commandId: commandIn(slow) });
  await use("write_file", { sandbox, path: "/tmp/gate", content: "" });
  assert.match(await waiting, /code 0\.\n--- stdout ---\ndone\n$/);
  impatient.abort();
  await assert.rejects(abandoned);

  await use("kill_command", { sandbox, commandId: commandIn(endless) });
  assert.match(
    await fail("wait_command", { sandbox, commandId: commandIn(endless) }),
    /137.*through the API/,
  );
  assert.match(await fail("run", { sandbox, command: "sleep 600", timeoutSeconds: 1 }), /timeout.*\nNext: /);
});

test("long output, files, listings and diffs are cut with a note, and a file's pages add up", async (context) => {
  const { use, fail } = await connect(context);
  const sandbox = "large";
  await use("create_sandbox", { name: sandbox });
  const output = await use("run", { sandbox, command: "seq 1000000" });
  assert.match(output, /\n1\n2\n[^]*\[6872512 bytes cut here.*\n[^]*\n1000000\n$/);
  assert.ok(output.length < 17_000);

  const content = "a line\n".repeat(6000) + "€".repeat(20_000);
  await use("write_file", { sandbox, path: "back\\slash", content });
  await use("run", { sandbox, command: "mkdir many; cd many; touch file-{1..3000}; cp /bin/ls ." });
  for (const step of ["list_files", "stop_sandbox"]) {
    await use(step, { sandbox });
    let [read, offset] = ["", 0];
    while (!Number.isNaN(offset)) {
      const page = await use("read_file", { sandbox, path: "back\\slash", offset });
      const [text, next] = page.split(/\[The file goes on.* (\d+)\]$/);
      assert.ok(Buffer.byteLength(text) <= PAGE_BYTES);
      [read, offset] = [read + text, Number(next)];
    }
    assert.equal(read, content);
  }
  assert.match(await fail("read_file", { sandbox, path: "many/ls" }), /binary/);
  for (const tool of ["list_files", "diff"]) {
    const text = await use(tool, { sandbox, path: "many" });
    assert.match(text, /\[At least \d{4} .* cut\. .*\]$/);
    assert.ok(text.length < PAGE_BYTES + 200);
  }
});

test("mistakes are tool errors that name the fault and a next step", async (context) => {
  const { use, fail } = await connect(context);
  const sandbox = "closed";
  await use("create_sandbox", { name: sandbox, allowedDomains: [] });
  for (const [tool, parameters, expected] of [
    ["run", { sandbox: "absent", command: "true" }, /'absent'.*\nNext: .*list_sandboxes/],
    ["run", { sandbox, command: "true", waitSeconds: 0 }, /`waitSeconds`.*1 to 280/],
    ["run", { sandbox, script: "true" }, /unknown field `script`/],
    ["run", { sandbox, command: "true", shell: "fish" }, /fish.*\nNext: Set `shell`/],
    [
      "run",
      { sandbox, command: "curl -sS http://other.example/" },
      /\nNext: .*other.example.*network policy/,
    ],
    ["read_file", { sandbox, path: "absent" }, /\nNext: .*list_files/],
    ["write_file", { sandbox, path: "/etc/passwd", content: "" }, /Permission denied.*\nNext: .*sudo/],
    ["write_file", { sandbox, path: "../up", content: "" }, /`path`.*\.\./],
    ["create_sandbox", { name: sandbox }, /already exists/],
    ["create_sandbox", { name: "a/b" }, /`name`/],
  ]) {
    assert.match(await fail(tool, parameters), expected);
  }
});

test("a read key has only the tools without effect, and another project's key sees nothing", async (context) => {
  const sandbox = "guarded";
  const owner = await connect(context);
  await owner.use("create_sandbox", { name: sandbox });
  await owner.use("write_file", { sandbox, path: "note", content: "ours" });
  const commandId = commandIn(await owner.use("run", { sandbox, command: "true" }));
  await owner.use("stop_sandbox", { sandbox });
  const calls = {
    diff: { sandbox },
    explain: { sandbox },
    list_files: { sandbox },
    list_sandboxes: {},
    list_services: { sandbox },
    read_file: { sandbox, path: "note" },
    wait_command: { sandbox, commandId },
  };

  const reader = await connect(context, { token: (await newHolder(server, "read")).token });
  const namesFor = async ({ client }) => (await client.listTools()).tools.map(({ name }) => name);
  assert.deepEqual(await namesFor(reader), Object.keys(calls));
  for (const tool of await namesFor(owner)) {
    if (tool in calls) await reader.use(tool, calls[tool]);
    else assert.match(await reader.fail(tool, { sandbox }), /role `run`/);
  }
  assert.match(await owner.use("list_sandboxes"), /^guarded: stopped/);

  const stranger = await connect(context, {
    token: (await newHolder(server, "run", await newProject(server))).token,
  });
  assert.equal(await stranger.use("list_sandboxes"), "There are no sandboxes.");
  for (const [tool, parameters] of Object.entries({
    ...calls,
    run: { sandbox, command: "true" },
    write_file: { sandbox, path: "note", content: "" },
    kill_command: { sandbox, commandId },
    set_service: { sandbox, name: "web", command: "true" },
    remove_service: { sandbox, name: "web" },
    ...Object.fromEntries(
      ["fork", "pause_sandbox", "resume_sandbox", "stop_sandbox", "delete_sandbox"].map((name) => [
        name,
        { sandbox },
      ]),
    ),
  })) {
    if (parameters.sandbox) assert.match(await stranger.fail(tool, parameters), /no sandbox named 'guarded'/);
  }
});

test("a model keeps a server running, pauses it, and forks and stops it with its memory", async (context) => {
  const { use, fail } = await connect(context);
  const sandbox = "served";
  const created = await use("create_sandbox", { name: sandbox, engine: "gvisor", ports: [3000], wake: true });
  const [url] = /http\S+/.exec(created);
  const command = `exec node -e 'let n = 0; require("http").createServer((_, to) => to.end(\`\${++n}\`)).listen(3000)'`;
  await use("set_service", { sandbox, name: "counter", command, port: 3000 });
  assert.equal((await visit(url)).text, "1");
  assert.match(await use("list_services", { sandbox }), /^counter: \w+, 0 restarts, command cmd_/);

  await use("pause_sandbox", { sandbox });
  assert.match(await use("list_sandboxes"), /^served: paused/m);
  await use("resume_sandbox", { sandbox });
  assert.match(await use("list_sandboxes"), /^served: running/m);

  await use("fork", { sandbox, names: ["twin"], memory: true });
  assert.match(await use("run", { sandbox: "twin", command: "curl -s 127.0.0.1:3000" }), /stdout ---\n2/);
  await use("stop_sandbox", { sandbox, memory: true });
  assert.equal((await visit(url)).text, "2");
  assert.equal(await use("remove_service", { sandbox, name: "counter" }), "There are no services.");
  assert.match(await fail("remove_service", { sandbox, name: "counter" }), /no service named/);
  for (const name of [sandbox, "twin"]) await server.deleteSandbox(name);
});

test("the route needs a key, serves no web page, keeps no session and limits its body", async () => {
  const json = { jsonrpc: "2.0", id: 1, method: "tools/list" };
  const headers = { accept: "application/json, text/event-stream" };
  const post = (options) => server.request("POST", ROUTE, { json, headers, ...options });
  const listed = await post();
  assert.equal(listed.json.result.tools.length, 18);
  assert.equal(listed.headers.get("mcp-session-id"), null);
  assertRefusal(await post({ token: null }), 401, "unauthorized");
  assertRefusal(await post({ json: { ...json, params: Array(20_000).fill({}) } }), 413, "payload_too_large");
  assert.equal((await post({ headers: { ...headers, origin: "https://page.example" } })).status, 403);
});

test("the relay answers bad lines and a bad key, and ends with its input", async () => {
  const relay = async (token, input) => {
    const env = { ...server.clientEnv, FORKYARD_TOKEN: token };
    const stdout = await succeed([FORKYARD_BIN, "mcp"], { env, input });
    return stdout.trimEnd().split("\n").map(JSON.parse);
  };
  const ping = JSON.stringify({ jsonrpc: "2.0", id: "a", method: "ping" });
  assert.partialDeepStrictEqual(await relay(`${server.token}\n`, `{nonsense\n\r\n${ping}\r\n`), [
    { id: null, error: { code: -32700 } },
    { id: "a", result: {} },
  ]);
  const [refusal] = await relay("wrong", ping);
  assert.equal(refusal.id, "a");
  assert.match(refusal.error.message, /key/);
});

test("`~` is the home directory in every tool that takes a path", async (context) => {
  const { use } = await connect(context);
  const sandbox = "homely";
  await server.call("POST", "/v2/sandboxes", {
    json: { projectId: server.projectId, name: sandbox, runtime: "node24" },
  });
  context.after(() => server.deleteSandbox(sandbox));
  await use("write_file", { sandbox, path: "~/notes/first", content: "noted" });
  const command = '[ "$PWD" = ~/notes ] && cat first';
  assert.match(await use("run", { sandbox, command, cwd: "~/notes" }), /noted/);
  assert.match(await use("list_files", { sandbox, path: "~/notes" }), /first/);
  assert.match(await use("diff", { sandbox, path: "~/notes" }), /\+noted/);
  assert.equal(await use("read_file", { sandbox, path: "~/notes/first" }), "noted");
  await use("stop_sandbox", { sandbox });
  assert.equal(await use("read_file", { sandbox, path: "~/notes/first" }), "noted");
});
