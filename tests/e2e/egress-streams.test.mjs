// An opened connection holds nothing back, and the usual clients accept it.
//
// Each side sends its next piece only once the other has had the last, so any buffering is a deadlock.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { CLOSED } from "./network/console.mjs";
import { API, startEgress, withToken } from "./network/egress.mjs";
import { answerGit } from "./network/git.mjs";
import { HTTP1_PORT } from "./network/sites.mjs";
import { sha256, tar } from "./support/archives.mjs";
import { succeed } from "./support/programs.mjs";
import { attempt, detach, shell, untilPrinted } from "./support/sandboxes.mjs";

const TOKEN = "Bearer injected";
const PIECES = ["a", "bb", "ccc"];
const LOCKSTEP = { timeout: 180_000 };

const { internet, sites, startGuest } = await startEgress();
const guest = await startGuest(test, withToken(TOKEN));
const { sandbox } = guest;

/** Serves only requests that have the token, which shows that their connection was opened. */
function servePrivately(name, handler) {
  sites.serve(name, (request, response) =>
    request.headers.authorization === TOKEN ? handler(request, response) : response.writeHead(403).end(),
  );
}

const runNode = (program) =>
  shell(sandbox, 'node --input-type=module <<<"$PROGRAM"', { env: { PROGRAM: program } });

for (const [upstream, port] of [
  ["HTTP/2", 443],
  ["HTTP/1.1", HTTP1_PORT],
]) {
  test(`events arrive one by one from an upstream that offers ${upstream}`, LOCKSTEP, async () => {
    const held = sites.hold();
    await guest.run(`client = https(API, None, ${port}); client.request('GET', '/held')`);
    const { response } = await held;
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    await guest.expect({ "(events := client.getresponse()).status": 200 });
    for (const piece of PIECES) {
      response.write(`data: ${piece}\n\n`);
      await guest.expect({ "events.readline() + events.readline()": `data: ${piece}\n\n` });
    }
    response.end();
    await guest.expect({ "events.read()": "" });
  });

  test(`a request and its reply interleave with an upstream that offers ${upstream}`, LOCKSTEP, async () => {
    servePrivately("echo", (request, response) => request.pipe(response));
    await guest.run(String.raw`
client = https(API, None, ${port})
client.request("POST", "/echo", headers={"transfer-encoding": "chunked"})
chunk = lambda piece: client.send(b"%x\r\n%s\r\n" % (len(piece), piece))
chunk(b"first")
reply = client.getresponse()`);
    await guest.expect({ "reply.read(5)": "first" });
    for (const piece of PIECES)
      await guest.expect({ [`chunk(b'${piece}') or reply.read(${piece.length})`]: piece });
    await guest.expect({ "chunk(b'') or reply.read()": "" });
  });

  test(
    `either side's breaking off reaches the other, where the upstream offers ${upstream}`,
    LOCKSTEP,
    async () => {
      const begin = async () => {
        const held = sites.hold();
        await guest.run(`client = https(API, None, ${port}); client.request('GET', '/held')`);
        const { response } = await held;
        response.write("half");
        await guest.expect({ "(reply := client.getresponse()).read(4)": "half" });
        return response.on("error", () => {});
      };
      (await begin()).destroy(new Error("broken off"));
      await guest.expect({ "reply.read()": CLOSED });

      const abandoned = once(await begin(), "close");
      await guest.run("reply.close(); client.close()");
      await abandoned;
    },
  );

  test(`8 MB pass each way for both of curl's protocols, where the upstream offers ${upstream}`, async () => {
    servePrivately("echo", async (request, response) => response.end(Buffer.concat(await request.toArray())));
    const script = `set -e; head -c 8M /dev/urandom >/tmp/sent
      for protocol in --http1.1 --http2; do
        curl -fsS $protocol -T /tmp/sent https://${API}:${port}/echo -o /tmp/back; cmp /tmp/sent /tmp/back
      done; wc -c </tmp/back`;
    assert.equal(await shell(sandbox, script), String(8 << 20));
  });

  test(`a WebSocket echoes text and binary, where the upstream offers ${upstream}`, LOCKSTEP, async () => {
    const program = `import { once } from "node:events";
      const socket = new WebSocket("wss://${API}:${port}/socket?to=a%20b", "chat");
      await once(socket, "open");
      for (const message of ["é", new Uint8Array(300_000), "last"]) {
        socket.send(message);
        const [{ data }] = await once(socket, "message");
        console.log(data.size ?? data);
      }
      socket.close(4000);
      console.log(socket.protocol, (await once(socket, "close"))[0].code);`;
    assert.equal(await runNode(program), "é\n300000\nlast\nchat 4000");
    const { url, headers } = sites.request();
    assert.deepEqual([url, headers.authorization], ["/socket?to=a%20b", TOKEN]);
  });
}

test(
  "HTTP/2 streams interleave, pass a stalled one, and end in trailers as gRPC needs",
  LOCKSTEP,
  async () => {
    servePrivately("stalled", () => {});
    servePrivately("call", (request, response) => {
      request.on("data", (piece) => response.write(piece));
      request.on("end", () => {
        response.addTrailers({
          "grpc-status": "0",
          seen: `${request.headers.te} ${request.trailers["x-sum"]}`,
        });
        response.end();
      });
    });
    const program = `import { once } from "node:events";
    import http2 from "node:http2";
    const session = http2.connect("https://${API}");
    session.request({ ":path": "/stalled" });
    const call = session.request({ ":method": "POST", ":path": "/call", te: "trailers" }, { waitForTrailers: true });
    call.on("wantTrailers", () => call.sendTrailers({ "x-sum": "6" }));
    for (const piece of ${JSON.stringify(PIECES)}) {
      call.write(piece);
      console.log(String(await once(call, "data")));
    }
    const [trailers] = await once(call.end(), "trailers");
    console.log(trailers["grpc-status"], trailers.seen);
    process.exit();`;
    assert.equal(await runNode(program), [...PIECES, "0 trailers 6"].join("\n"));
  },
);

test("a guest that stops reading holds the upstream back", LOCKSTEP, async () => {
  const [chunk, chunks] = [Buffer.alloc(1 << 20), 256];
  let offered = 0;
  servePrivately("large", (_, response) => {
    const body = Readable.from(Array(chunks).fill(chunk), { highWaterMark: 1 }).on("data", () => offered++);
    pipeline(body, response).catch(() => {});
  });
  await guest.run("client = https(API); reply = send(client, '/large')");
  for (let round = 0; round < 8; round++) {
    await guest.expect({ "len(reply.read(1 << 20))": 1 << 20, "get(API)[0]": 200 });
  }
  assert.ok(offered < chunks / 4, `${offered} MiB left the upstream for 8 that were read`);
  await guest.run("reply.close(); client.close()");
});

const noise = randomBytes(2 << 20);
fs.writeFileSync(join(internet.directory, "noise"), noise);
await succeed(
  [
    ...["sh", "-ec"],
    `git init --quiet --initial-branch=main app.git; mv noise app.git; cd app.git; git add noise
    git -c user.name=test -c user.email=test@host.example commit -qm noise; git config http.receivepack true`,
  ],
  { cwd: internet.directory, env: { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" } },
);

/** Stops halfway through a pack until `goOn` resolves. */
function serveGit(goOn) {
  servePrivately("app.git", async (request, response) => {
    const { status, headers, body } = await answerGit(internet.directory, request);
    const half = body.length >> 1;
    response.writeHead(status, headers).write(body.subarray(0, half));
    if (body.length > noise.length) await goOn;
    response.end(body.subarray(half));
  });
}

test("git takes in a pack while it is still being sent, and pushes one in chunks", LOCKSTEP, async () => {
  const receiving = Promise.withResolvers();
  serveGit(receiving.promise);
  const clone = await detach(sandbox, `git clone --progress https://${API}/app.git /tmp/app`);
  await untilPrinted(clone, "Receiving objects");
  receiving.resolve();
  assert.equal((await clone.wait()).exitCode, 0);
  assert.equal(await shell(sandbox, "sha256sum </tmp/app/noise"), `${sha256(noise)}  -`);

  const pushed = await shell(
    sandbox,
    `set -e; cd /tmp/app; head -c 2M /dev/urandom >more; git add more
    git -c user.name=test -c user.email=test@host.example commit -qm more
    git push --quiet origin HEAD:pushed; git rev-parse HEAD`,
  );
  const cwd = join(internet.directory, "app.git");
  assert.equal(await succeed(["git", "rev-parse", "pushed"], { cwd }), `${pushed}\n`);
});

/** A Python index and an npm registry, each with one package called `tiny`. */
async function servePackages() {
  const wheel = "tiny-1-py3-none-any.whl";
  await guest.run(String.raw`
import zipfile
with zipfile.ZipFile("/tmp/${wheel}", "w") as wheel:
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")`);
  const manifest = { name: "tiny", version: "1.0.0", dist: { tarball: `https://${API}/tiny.tgz` } };
  const files = {
    simple: `<!DOCTYPE html><a href="/${wheel}">${wheel}</a>`,
    [wheel]: await sandbox.readFileToBuffer({ path: `/tmp/${wheel}` }),
    npm: JSON.stringify({ name: "tiny", "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": manifest } }),
    "tiny.tgz": gzipSync(tar([{ name: "package/package.json", content: JSON.stringify(manifest) }])),
    page: "page",
  };
  for (const [name, content] of Object.entries(files)) {
    const type = name === "simple" ? "text/html" : "application/octet-stream";
    servePrivately(name, (_, response) => response.writeHead(200, { "content-type": type }).end(content));
  }
}

const CLIENTS = {
  curl: [`curl -fsS https://${API}/page`, /^page$/],
  git: [`git ls-remote https://${API}/app.git main`, /refs\/heads\/main/],
  Node: [`node -e 'fetch("https://${API}/page").then((reply) => reply.text()).then(console.log)'`, /^page\n/],
  Python: [
    `python3 -c 'import urllib.request as u; print(u.urlopen("https://${API}/page").read())'`,
    /'page'/,
  ],
  pip: [`pip install --retries 0 --target . --index-url https://${API}/simple tiny`, /installed tiny-1/],
  npm: [
    `npm install --fetch-retries 0 --no-audit --cache . --registry https://${API}/npm tiny`,
    /added 1 package/,
  ],
};

for (const [who, prefix, sudo] of [
  ["the default user", "", false],
  ["the sudo binary", "sudo", false],
  ["`sudo: true`", "", true],
]) {
  test(`curl, git, Node, Python, pip and npm trust the sandbox's CA under ${who}`, async () => {
    serveGit();
    await servePackages();
    const check = async ([client, [command, printed]]) => {
      const { stdout, stderr } = await attempt(sandbox, `cd "$(mktemp -d)"; ${prefix} ${command}`, { sudo });
      assert.match(stdout, printed, `${client} printed:\n${stdout}${stderr}`);
    };
    await Promise.all(Object.entries(CLIENTS).map(check));
  });
}

test("the system's store holds the CA, for an empty environment and after the store is rebuilt", async () => {
  await servePackages();
  const fetched = `env -i curl -fsS https://${API}/page`;
  const script = `${fetched} && sudo update-ca-certificates >/dev/null && ${fetched}`;
  assert.equal(await shell(sandbox, script), "pagepage");
});
