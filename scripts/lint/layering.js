// An ESLint rule that keeps the imports in src/ pointing down the layers. docs/architecture.md describes each folder.
import { dirname, relative, resolve } from "node:path";

/** A folder may import itself and the folders of later rows. Folders in one row do not import each other. */
const LAYERS = [
  ["tool"],
  ["daemon", "plugins"],
  ["attachments", "overlay"],
  ["ipam", "rules"],
  ["http", "netlink"],
  ["cni"],
  ["json"],
  ["ip"],
  ["sys"],
  ["version.ts"],
];

const SOURCE = resolve(import.meta.dirname, "../../src");

const folderOf = (path) => path.split("/")[0];
const pluginOf = (path) => /^plugins\/([^/]+)\//.exec(path)?.[1];
const rowOf = (path) => LAYERS.findIndex((row) => row.includes(folderOf(path)));

/** Both paths are relative to src/. Returns undefined if the import is allowed. */
function objectionTo(importer, imported) {
  if (rowOf(imported) < 0) return `${folderOf(imported)} is not a layer of src/.`;
  if (folderOf(imported) !== folderOf(importer) && rowOf(imported) <= rowOf(importer)) {
    return `Imports point one way: ${folderOf(importer)} may not import ${folderOf(imported)}.`;
  }
  const plugin = pluginOf(importer);
  if (plugin !== undefined && folderOf(imported) === "plugins" && pluginOf(imported) !== plugin) {
    return `Imports point one way: ${plugin} may import neither another plugin nor the registry.`;
  }
  return undefined;
}

const downwardImports = {
  create(context) {
    const importer = relative(SOURCE, context.filename);
    return {
      Program(node) {
        if (rowOf(importer) >= 0) return;
        context.report({ node, message: `${folderOf(importer)} is not a layer: list it in scripts/lint/layering.js.` });
      },
      "ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration, TSImportType"(node) {
        const specifier = node.source?.value;
        if (typeof specifier !== "string" || !specifier.startsWith(".")) return;
        const message = objectionTo(importer, relative(SOURCE, resolve(dirname(context.filename), specifier)));
        if (message !== undefined) context.report({ node, message });
      },
    };
  },
};

export default { rules: { "downward-imports": downwardImports } };
