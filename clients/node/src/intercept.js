/** Stepping in front of one of Node's own functions or classes. */

/**
 * Has the function or class `owner[name]`, if there is one, called with other arguments.
 *
 * @param {any} owner
 * @param {string} name
 * @param {(args: any[]) => any[]} change
 */
export function changeArguments(owner, name, change) {
  intercept(owner, name, (call, args) => call(change(args)));
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(call: (args: any[]) => any, args: any[]) => any} around
 */
export function intercept(owner, name, around) {
  if (typeof owner[name] !== "function") return;
  owner[name] = new Proxy(owner[name], {
    apply: (target, self, args) => around((given) => Reflect.apply(target, self, given), args),
    construct: (target, args, kind) => around((given) => Reflect.construct(target, given, kind), args),
  });
}
