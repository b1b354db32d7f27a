/** `node --import forkyard/register app.js` gives the Vercel SDK a Forkyard server and its key. */

import { addIdempotencyKeys } from "./idempotency.js";
import { redirect } from "./redirect.js";
import { parseCredentials, parseServer } from "./settings.js";

const server = parseServer(process.env.FORKYARD_URL);
const { token, teamId, projectId } = parseCredentials(process.env.FORKYARD_TOKEN);

redirect(server);
addIdempotencyKeys();

// The SDK reads the first, and programs that pass credentials themselves usually read the rest.
// Any that were set are Vercel's own, which the server should never see.
process.env.VERCEL_OIDC_TOKEN = token;
process.env.VERCEL_TOKEN = token;
process.env.VERCEL_TEAM_ID = teamId;
process.env.VERCEL_PROJECT_ID = projectId;
delete process.env.VERCEL_OIDC_TOKEN_FILE;
