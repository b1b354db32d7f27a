// What is installed from Debian's real mirror works, with only that domain allowed.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { hostAuthorityFlags, startServer } from "./support/server.mjs";

const server = await startServer({ flags: [...ENGINE_FLAGS, ...hostAuthorityFlags()] });

async function forkyard(...args) {
  const { status, stdout, stderr } = await server.cli(...args);
  assert.equal(status, 0, `${args.join(" ")}\n${stdout}${stderr}`);
  return stdout.trim();
}

const shell = (name, script) => forkyard("exec", name, "bash", "-ec", script);
const mirror = await forkyard("run", "sh", "-c", "cut -d / -f 3 /etc/apt/sources.list | sort -u");

async function create(context, ...flags) {
  const name = await forkyard("create", "--timeout", "30m", "--allow-domain", mirror, ...flags);
  context.after(() => server.deleteSandbox(name));
  return name;
}

test("apt reaches all its sources, and a package's service starts", async (context) => {
  const script = `
    { sudo apt-get update --error-on=any; sudo apt-get install -y hello nginx-light; sudo service nginx start; } >&2
    hello
    curl --silent --retry 20 --retry-connrefused --output /dev/null --write-out '%{http_code}' localhost`;
  assert.equal(await shell(await create(context), script), "Hello, world!\n200");
});

for (const engine of ["container", "gvisor"]) {
  test(`under ${engine}, redis is restarted and stopped, and psutil counts one processor`, async (context) => {
    const script = `
      { sudo apt-get update; sudo apt-get install -y --no-install-recommends redis-server python3-psutil; } >&2
      answering() { until redis-cli info server 2>/dev/null | grep process_id; do sleep 0.1; done; }
      sudo service redis-server start >&2; first=$(answering)
      sudo service redis-server restart >&2; [ "$(answering)" != "$first" ]
      sudo service redis-server stop >&2; redis-cli ping 2>/dev/null || echo stopped
      python3 -c 'import psutil as p; print(p.cpu_count(), p.cpu_count(logical=False), p.virtual_memory().total >> 20)'`;
    const name = await create(context, "--engine", engine, "--vcpus", "1");
    assert.equal(await shell(name, script), "stopped\n1 1 2048");
  });
}

test("under gvisor, bwrap confines a program", async (context) => {
  const name = await create(context, "--engine", "gvisor");
  await shell(name, "sudo apt-get update; sudo apt-get install -y bubblewrap");
  const bwrap = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --bind /vercel /vercel";
  const inside = `echo $$; ip -o link | wc -l; touch mine /tmp/theirs 2>&1; sudo id -u 2>/dev/null; ls mine`;
  const confined = "2\n1\ntouch: cannot touch '/tmp/theirs': Read-only file system\nmine";
  assert.equal(await shell(name, `${bwrap} sh -c '${inside}'`), confined);

  // Links are followed within the new root, however far up they point.
  const links = `mkdir -p root/real; ln -s /real root/absolute; ln -s ../../../../absolute root/upwards; ln -s loop root/loop
    run() { bwrap --bind root / --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind /lib64 /lib64 "$@" /usr/bin/true; }
    run --dir /absolute/one --dir /upwards/two; ls root/real; run --dir /loop/three 2>/dev/null || echo refused`;
  assert.equal(await shell(name, links), "one\ntwo\nrefused");
});

test("dnf installs what @agent-browser/sandbox and @remotion/vercel ask for", async (context) => {
  const common =
    "nss atk at-spi2-atk cups-libs libdrm libXcomposite libXdamage libXrandr mesa-libgbm alsa-lib";
  const script = `{
    sudo dnf clean all
    sudo dnf install -y --skip-broken -- ${common} pango gtk3 nspr libxkbcommon at-spi2-core libXfixes libXcursor \\
      libXi libXtst libXScrnSaver libXext mesa-libGL mesa-libEGL cairo dbus-libs
    sudo ldconfig
    sudo dnf install -y ${common} pango gtk3 patchelf zstd binutils
    for library in nss3.so gbm.so.1 asound.so.2 cups.so.2 atk-bridge-2.0.so.0 gtk-3.so.0 EGL.so.1; do
      python3 -c "import ctypes; ctypes.CDLL('lib$library')"
    done
    } >&2
    patchelf --version`;
  assert.match(await shell(await create(context, "--runtime", "node24"), script), /^patchelf \d/);
});

const JAVA = `
import java.net.URI;
import java.security.cert.X509Certificate;
import javax.net.ssl.HttpsURLConnection;

class Issuer {
  public static void main(String[] urls) throws Exception {
    var connection = (HttpsURLConnection) URI.create(urls[0]).toURL().openConnection();
    connection.connect();
    System.out.println(((X509Certificate) connection.getServerCertificates()[0]).getIssuerX500Principal());
  }
}`;

const CHURN = `
class Churn {
  public static void main(String[] mebibytes) {
    var kept = new byte[Integer.parseInt(mebibytes[0]) * 16][];
    for (int turn = 0; turn < 50_000; turn++) kept[turn % kept.length] = new byte[1 << 16];
    System.out.println(Runtime.getRuntime().availableProcessors());
  }
}`;

test("Java sizes its heap by the sandbox, and trusts the gateway on a host that has a rule", async (context) => {
  const name = await create(context, "--vcpus", "1");
  await shell(
    name,
    `sudo apt-get update; sudo apt-get install -y --no-install-recommends default-jre-headless`,
  );
  const churn = "java Churn.java 300; java -XX:MaxRAMPercentage=75 Churn.java 900";
  assert.equal(await shell(name, `echo '${CHURN}' >Churn.java; ${churn}`), "1\n1");

  await shell(name, `echo '${JAVA}' >Issuer.java`);
  const issuer = (name, flags = "") => shell(name, `java ${flags} Issuer.java https://${mirror}`);
  const gateways = /Forkyard/;
  // Where the host's own traffic is inspected, this takes `--extra-ca`.
  assert.doesNotMatch(await issuer(name), gateways);

  const { sandbox } = await server.call("PATCH", `/v2/sandboxes/${name}`, {
    json: { networkPolicy: { allow: { [mirror]: [{ transform: [{ headers: { "x-rule": "applied" } }] }] } } },
  });
  assert.equal(sandbox.name, name);
  assert.match(await issuer(name), gateways);

  // JDKs as images have them, each with one authority that is not ours.
  const stores = {
    JKS: "/opt/jdk-17/lib/security/cacerts",
    PKCS12: "/opt/java/openjdk/lib/security/cacerts",
  };
  for (const [type, store] of Object.entries(stores)) {
    await shell(
      name,
      `sudo mkdir -p $(dirname ${store})
      sudo keytool -J-Dkeystore.pkcs12.{certProtection,mac}Algorithm=NONE -importcert -noprompt -alias theirs \\
        -file $(ls /usr/share/ca-certificates/mozilla/* | head -n 1) \\
        -storetype ${type} -keystore ${store} -storepass changeit`,
    );
  }
  await forkyard("stop", name);
  const fork = await forkyard("fork", name);
  context.after(() => server.deleteSandbox(fork));
  for (const each of [name, fork]) assert.match(await issuer(each), gateways);
  for (const store of Object.values(stores)) {
    assert.match(await issuer(name, `-Djavax.net.ssl.trustStore=${store}`), gateways);
    const listing = await shell(name, `keytool -list -keystore ${store} -storepass changeit`);
    assert.match(listing, /^theirs,/m);
    assert.equal(listing.match(/^forkyard-/gm).length, 1 + hostAuthorityFlags().length / 2);
  }
});
