/** `node --import forkyard/register app.js` gives the Vercel SDK and CLI a Forkyard server and its key. */

import { withKeyGuard } from "./ai-gateway.js";
import { setKeyForThisThread } from "./children.js";
import { redirectDomains } from "./domains.js";
import { wrapFetches } from "./fetches.js";
import { withIdempotencyKeys } from "./idempotency.js";
import { resolvePreviews } from "./localhost.js";
import { redirect } from "./redirect.js";
import { isVercelsOwn, parseCredentials, parseServer } from "./settings.js";
import { redirectTerminals } from "./terminals.js";

const server = parseServer(process.env.FORKYARD_URL);
const { token, teamId, projectId } = parseCredentials(process.env.FORKYARD_TOKEN, process.env);

redirect(server);
resolvePreviews(server);
wrapFetches(withIdempotencyKeys);
redirectTerminals(server);
if (!isVercelsOwn(token)) wrapFetches(withKeyGuard(token));
redirectDomains();

// The SDK reads VERCEL_OIDC_TOKEN, and programs that pass credentials themselves usually read the others.
// Any that were set are Vercel's own, which the server should never see.
setKeyForThisThread(token);
process.env.VERCEL_TEAM_ID = teamId;
process.env.VERCEL_PROJECT_ID = projectId;
delete process.env.VERCEL_OIDC_TOKEN_FILE;
delete process.env.VERCEL_AUTH_TOKEN;

// The CLI would otherwise tell Vercel what is done on this server, and ask npm for a newer version of itself.
process.env.VERCEL_SANDBOX_TELEMETRY_DISABLED = "1";
process.env.SANDBOX_SKIP_VERSION_CHECK = "1";
