// An ESLint rule that keeps the imports in src/ pointing down the layers. docs/architecture.md describes each folder.
import { dirname, relative, resolve } from "node:path";

/** A folder may import itself and the folders of later rows. Folders in one row do not import each other. */
const LAYERS = [
  ["tool"],
  ["plugins", "attachments"],
  ["ipam", "rules"],
  ["netlink"],
  ["cni"],
  ["json", "ip"],
  ["sys"],
  ["version.ts"],
];

const SOURCE = resolve(import.meta.dirname, "../../src");

const folderOf = (path) => path.split("/")[0];
const rowOf = (path) => LAYERS.findIndex((row) => row.includes(folderOf(path)));

/** Both paths are relative to src/. Returns undefined if the import is allowed. */
function objectionTo(importer, imported) {
  if (rowOf(imported) < 0) return `${folderOf(imported)} is not a layer of src/.`;
  if (rowOf(imported) < rowOf(importer))
    return `Imports point one way: ${folderOf(importer)} may not import ${folderOf(imported)}.`;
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
