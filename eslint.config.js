import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "dashboard/xterm/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["dashboard/**"], languageOptions: { globals: globals.node } },
  { files: ["dashboard/**"], languageOptions: { globals: globals.browser } },
];
