// The inside of the terminal's frame. It has no key and no network, only a port to views/terminal.js.
// These are classic scripts, because a frame with no origin could load a module only through CORS.

addEventListener("message", ({ source, ports: [port] }) => {
  if (source === parent) attach(port);
});

/** @param {MessagePort} port */
function attach(port) {
  /** @type {typeof import("@xterm/xterm") & { FitAddon: typeof import("@xterm/addon-fit") }} */
  const { Terminal, FitAddon } = /** @type {any} */ (window);
  const terminal = new Terminal({
    fontFamily: "ui-monospace, Menlo, Consolas, monospace",
    fontSize: 13,
    // A guest's escape sequence may mark text as a link, which is not to be followed.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon.FitAddon();
  terminal.loadAddon(fit);
  terminal.open(/** @type {HTMLElement} */ (document.getElementById("screen")));
  fit.fit();
  terminal.focus();

  const sendSize = () => port.postMessage({ cols: terminal.cols, rows: terminal.rows });
  sendSize();
  terminal.onResize(sendSize);
  addEventListener("resize", () => fit.fit());
  terminal.onData((keys) => port.postMessage(keys));
  // Tab belongs to the shell, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));
  port.onmessage = ({ data }) => terminal.write(new Uint8Array(data));
}
