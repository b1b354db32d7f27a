// A scripted model behind Anthropic's Messages API. It asks for one shell command, then repeats its result.

import { json } from "node:stream/consumers";

const USAGE = { input_tokens: 1, output_tokens: 1 };

function textOf(content) {
  return typeof content === "string" ? content : content.map(({ text }) => text).join("");
}

/** Gives the reply's one block as it starts, its content, and why the reply ends. */
function answer({ messages, tools = [] }, command) {
  const result = messages.flatMap(({ content }) => content).findLast(({ type }) => type === "tool_result");
  const shell = tools.find(({ name }) => name.toLowerCase() === "bash");
  if (shell && !result) {
    const call = { type: "tool_use", id: "toolu_1", name: shell.name, input: {} };
    return [call, { type: "input_json_delta", partial_json: JSON.stringify({ command }) }, "tool_use"];
  }
  const text = result ? `It printed: ${textOf(result.content)}` : "Nothing to do.";
  return [{ type: "text", text: "" }, { type: "text_delta", text }, "end_turn"];
}

/** Gives a request listener that has the agent run `command`, and answers only those who send `key`. */
export function scriptedModel({ key, command }) {
  return async (request, response) => {
    if (!/^\/v1\/messages(\?|$)/.test(request.url)) return response.end("{}");
    if (request.headers["x-api-key"] !== key) {
      const error = { type: "permission_error", message: "That is not the key." };
      return response.writeHead(403).end(JSON.stringify({ type: "error", error }));
    }
    const body = await json(request);
    const [block, delta, reason] = answer(body, command);
    const message = { id: "msg_1", type: "message", role: "assistant", model: body.model, content: [] };
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of [
      { type: "message_start", message: { ...message, usage: USAGE } },
      { type: "content_block_start", index: 0, content_block: block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: reason }, usage: USAGE },
      { type: "message_stop" },
    ]) {
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  };
}
