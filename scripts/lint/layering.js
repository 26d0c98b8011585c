// An ESLint rule that keeps the imports in src/ pointing down the layers. docs/architecture.md describes each folder.
import { dirname, relative, resolve } from "node:path";

/**
 * The layers of each folder that has subfolders, from top to bottom. An entry is a subfolder or a file, and "*" stands
 * for all other files that lie directly in the folder. An entry may import only the entries of later rows.
 */
const LAYERS = {
  src: [
    ["tool", "daemon", "plugins"],
    ["diagnose", "cluster"],
    ["node"],
    ["attachments", "overlay"],
    ["ipam", "rules"],
    ["config"],
    ["http", "dbus", "netlink", "cni"],
    ["json"],
    ["ip"],
    ["sys"],
    ["version.ts"],
  ],
  "src/tool": [["program.ts"], ["commands"], ["locate.ts", "metrics", "probe", "status"], ["install"], ["*"]],
  "src/daemon": [
    ["main.ts"],
    ["daemon.ts"],
    ["status"],
    ["healing", "probes"],
    ["sync-runner.ts"],
    ["sync.ts"],
    ["stores", "uplink"],
    ["*"],
  ],
  "src/daemon/stores": [["open-store.ts"], ["saved"], ["etcd", "file"], ["kubernetes"], ["*"]],
  "src/plugins": [
    ["registry.ts"],
    ["flannel", "bridge", "host-local", "portmap", "loopback", "bandwidth", "firewall", "tuning"],
  ],
  "src/diagnose": [["metrics"], ["*"], ["checks"], ["paths"], ["fixes"], ["firewall"]],
  "src/node": [["repair.ts"], ["compare.ts", "looks.ts"], ["parts"], ["findings"], ["spec"], ["snapshot"], ["*"]],
  "src/overlay": [["backends"], ["*"]],
  "src/attachments": [
    ["bridge"],
    ["*"],
    ["host-ports", "shaping", "saved-configs", "admission", "tuning"],
    ["stale-masquerade.ts"],
    ["veths"],
  ],
  "src/ipam": [["*"], ["store"], ["index"]],
  "src/rules": [["flanneld"], ["host-ports", "masquerade", "admission"], ["writer"], ["*"]],
  "src/netlink": [["conntrack", "ipset.ts", "wireguard.ts"], ["nftables"], ["route"], ["*"]],
};

const CHECKOUT = resolve(import.meta.dirname, "../..");

/** Returns the row of a subfolder or file among the layers of `folder`, or -1 if it is not listed. */
function rowOf(folder, name) {
  const rows = LAYERS[folder] ?? [["*"]];
  const listed = rows.findIndex((row) => row.includes(name));
  return listed < 0 && name.endsWith(".ts") ? rows.findIndex((row) => row.includes("*")) : listed;
}

/** Says which folder on the path is missing from LAYERS, if one is. The path is relative to the checkout. */
function objectionToPlace(path) {
  const names = path.split("/");
  const unlisted = names.find((name, depth) =>
    depth === 0 ? name !== "src" : rowOf(names.slice(0, depth).join("/"), name) < 0,
  );
  return unlisted && `${unlisted} is not a layer: list it in scripts/lint/layering.js.`;
}

/** Compares the two paths in the folder where they part. Returns undefined if the import is allowed. */
function objectionTo(importer, imported) {
  const [from, to] = [importer.split("/"), imported.split("/")];
  const depth = from.findIndex((name, position) => name !== to[position]);
  const folder = from.slice(0, depth).join("/");
  const [fromRow, toRow] = [rowOf(folder, from[depth]), rowOf(folder, to[depth])];
  const areSiblingFiles = fromRow === toRow && fromRow === rowOf(folder, "*.ts");
  if (toRow > fromRow || areSiblingFiles) return objectionToPlace(imported);
  return objectionToPlace(imported) ?? `Imports point one way: ${from[depth]} may not import ${to[depth]}.`;
}

const downwardImports = {
  create(context) {
    const importer = relative(CHECKOUT, context.filename);
    return {
      Program(node) {
        const message = objectionToPlace(importer);
        if (message !== undefined) context.report({ node, message });
      },
      "ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration, TSImportType"(node) {
        const specifier = node.source?.value;
        if (typeof specifier !== "string" || !specifier.startsWith(".")) return;
        const message = objectionTo(importer, relative(CHECKOUT, resolve(dirname(context.filename), specifier)));
        if (message !== undefined) context.report({ node, message });
      },
    };
  },
};

export default { rules: { "downward-imports": downwardImports } };
