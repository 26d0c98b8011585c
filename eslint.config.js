import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";
import layering from "./scripts/lint/layering.js";
import scriptc from "./scripts/lint/scriptc-rules.js";

// Code that compiles and then behaves differently under scriptc.
const TRAPS = {
  "ObjectExpression > SpreadElement": "An absent field erases the one before it. Copy field by field.",
  TSTypePredicate: "The binary trusts a type guard blindly. Narrow with instanceof or a tag.",
  "Literal[regex], NewExpression[callee.name='RegExp']": "Groups match differently, and a regex costs start-up time.",
  "AwaitExpression, :function[async=true]": "Async code runs on a 256 KiB stack. Stay synchronous.",
  "ThrowStatement > MemberExpression": "A thrown element or field loses its class. Throw a typed variable.",
  "ForInStatement, BinaryExpression[operator='in'][left.value!='code']":
    "A field that holds undefined counts as absent.",
  "MemberExpression[property.name='localeCompare']": "It compares code points. Sort explicitly.",
  "MemberExpression[object.name='JSON'][property.name='parse']": "It is quadratic and lossy. Use src/json/parse.ts.",
  "MemberExpression[object.name='process'][property.name='exitCode']": "It can be ignored. Call process.exit().",
  "MemberExpression[object.name='console']": "It dies of SIGPIPE. Use src/sys/process.ts.",
  "ImportSpecifier[imported.name='openSync']": "Its descriptor is not close-on-exec. Use src/sys/file.ts.",
  ImportNamespaceSpecifier: "The tool's build refuses to compare a namespace's member. Import each name.",
  "Identifier[name=/^(NaN|parseInt)$/]": "It crashes the compiler's IR output. Use src/ip/digits.ts.",
};

const THROUGH_TEXT = "Text from outside must enter through src/sys/outside-text.ts, which makes it valid UTF-8.";
const OUTSIDE_TEXT = {
  "MemberExpression[object.name='process'][property.name=/^(env|argv|execPath|cwd|stdin)$/]": THROUGH_TEXT,
  "ImportSpecifier[imported.name=/^(readFile|readdir|realpath)Sync$/]": THROUGH_TEXT,
  "ImportDeclaration[source.value='node:fs'] > :not(ImportSpecifier, Literal)": THROUGH_TEXT,
  "ImportDeclaration[source.value=/^node:(child_process|os|fs.promises)$/]": THROUGH_TEXT,
};

const LEAKING_HELPERS = {
  group: ["**/sys/errno.ts", "**/sys/file.ts", "**/sys/files.ts", "**/cni/errors.ts"],
  importNamePattern: "^(asError|errnoOf|messageOf|fromNodeError|fileCall|isAbsence|toCniError|describeError)$",
  message: "An error passed as `unknown` is kept for good, and the daemon runs for months. Test the catch binding.",
};

function restricted(...tables) {
  const entries = Object.entries(Object.assign({}, ...tables));
  return { "no-restricted-syntax": ["error", ...entries.map(([selector, message]) => ({ selector, message }))] };
}

export default defineConfig(
  { ignores: ["dist", "release", ".cache", ".scriptc"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ["{bin,src,scripts,bench,testbed}/**/*.ts"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      // In the binary, list[i]! out of range aborts past every catch. Write list[i] ?? x.
      "@typescript-eslint/no-non-null-assertion": "error",
    },
  },
  { rules: { "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", varsIgnorePattern: "^_" }] } },
  // Tests read JSON from real programs, and are not type-checked.
  { files: ["test/**"], rules: { "@typescript-eslint/no-explicit-any": "off" } },
  {
    files: ["{bin,src}/**/*.ts"],
    plugins: { scriptc },
    rules: {
      ...restricted(TRAPS, OUTSIDE_TEXT),
      ...Object.fromEntries(Object.keys(scriptc.rules).map((name) => [`scriptc/${name}`, "error"])),
      "@typescript-eslint/consistent-type-assertions": ["error", { assertionStyle: "never" }],
      "preserve-caught-error": "off", // scriptc has no `cause`
    },
  },
  {
    files: ["src/{daemon,cluster,http,overlay}/**/*.ts"],
    rules: { "no-restricted-imports": ["error", { patterns: [LEAKING_HELPERS] }] },
  },
  { files: ["src/sys/{outside-text,spawn.native,spawn.node}.ts"], rules: restricted(TRAPS) },
  { files: ["src/**/*.ts"], plugins: { layering }, rules: { "layering/downward-imports": "error" } },
);
