/** The seccomp profile that podman would hand to runc, from the installed containers-common. */

import fs from "node:fs";

const PROFILE = "/usr/share/containers/seccomp.json";

/** @type {Record<string, { go: string, seccomp: string }>} */
const ARCHITECTURES = {
  x64: { go: "amd64", seccomp: "SCMP_ARCH_X86_64" },
  arm64: { go: "arm64", seccomp: "SCMP_ARCH_AARCH64" },
};

/**
 * @typedef {{ arches?: string[], caps?: string[] }} Condition
 * @typedef {{ names: string[], action: string, errnoRet?: number, args?: object[] }} Rule
 *
 * @typedef {object} Profile
 * @property {string} defaultAction
 * @property {number} [defaultErrnoRet]
 * @property {{ architecture: string, subArchitectures: string[] }[]} archMap
 * @property {(Rule & { includes?: Condition, excludes?: Condition })[]} syscalls
 */

/**
 * Keeps the rules that apply to this machine and to a container with these capabilities.
 *
 * @param {string[]} capabilities
 */
export function usualSeccomp(capabilities) {
  /** @type {Profile} */
  const { defaultAction, defaultErrnoRet, archMap, syscalls } = JSON.parse(fs.readFileSync(PROFILE, "utf8"));
  const { go, seccomp } = ARCHITECTURES[process.arch];
  const held = (/** @type {string} */ capability) => capabilities.includes(capability);
  return {
    defaultAction,
    defaultErrnoRet,
    architectures: archMap.flatMap(({ architecture, subArchitectures }) =>
      architecture === seccomp ? [architecture, ...subArchitectures] : [],
    ),
    syscalls: syscalls
      .filter(({ excludes }) => !excludes?.arches?.includes(go) && !excludes?.caps?.some(held))
      .filter(
        ({ includes }) => (includes?.arches?.includes(go) ?? true) && (includes?.caps?.every(held) ?? true),
      )
      .map(({ names, action, errnoRet, args }) => ({ names, action, errnoRet, args })),
  };
}
