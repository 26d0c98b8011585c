// Files as people type them mean what a clean file means, and what is ambiguous is refused by its place.
import { describe, expect } from "vitest";
import {
  DUAL_STACK,
  expectError,
  flannelConfig,
  hostLocalConfig,
  IPV4,
  newNode,
  SAVED_CONFIGS,
  SUBNET_FILE,
  subnetEnv,
  test,
  type TestNode,
} from "../support/index.ts";
import { BUILDS, untouchedNode } from "./support.ts";

const CONFIG = flannelConfig();
const CLEAN = subnetEnv(IPV4);

type Habits = Record<string, (text: string) => string | Buffer>;

const EDITORS: Habits = {
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "CR alone": (text) => text.replaceAll("\n", "\r"),
  "a byte-order mark": (text) => `\ufeff${text}`,
  "blank lines": (text) => `\n${text.replaceAll("\n", "\n \n\n")}`,
  indentation: (text) => text.replace(/^/gm, " \t"),
  "spaces at the ends of lines": (text) => text.replaceAll("\n", " \t\n"),
  "no final newline": (text) => text.trimEnd(),
};

const COMMENTS: Habits = {
  comments: (text) => `# edited on Monday\n${text}${text.replace(/^(?=.)/gm, "#").replaceAll("10.", "11.")}`,
  "a comment in Latin-1": (text) => Buffer.from(`# f\xfcr Knoten 1\n${text}`, "latin1"),
};

const SHELL: Habits = {
  "spaces around =": (text) => text.replaceAll("=", " = "),
  "double quotes": (text) => text.replace(/=(.*)/g, '="$1"'),
  "single quotes": (text) => text.replace(/=(.*)/g, "='$1'"),
  export: (text) => text.replace(/^F/gm, "export F"),
  "comments after values": (text) => text.replaceAll("\n", "  # as on node 1\n"),
  True: (text) => text.replace("true", "True"),
  yes: (text) => text.replace("true", "yes"),
  "empty IPv6 values": (text) => `${text}FLANNEL_IPV6_NETWORK=\nFLANNEL_IPV6_SUBNET=""\n`,
  "the network address for the subnet": (text) => text.replace("1.1/24", "1.0/24"),
  "a longer key that starts like a known one": (text) => `${text}FLANNEL_MTU_OLD=9000\n`,
  "all of it at once": (text) => `\ufeff${text.replace(/(.*)=(.*)\n/g, '\texport $1 = "$2" # note\r\n\r\n').trimEnd()}`,
};

/** The config that flannel makes for its delegate holds all that it has understood. */
function understood(node: TestNode, config: string | Buffer | typeof CONFIG) {
  const pod = node.pod();
  expect(node.cni("ADD", pod, config)).toMatchObject({ status: 0, stderr: "" });
  return node.read(`${SAVED_CONFIGS}/${pod.id}`);
}

describe.for(BUILDS)("$build build", ({ binary }) => {
  test("subnet.env reads the same however it is typed", async () => {
    const node = await newNode({ binary });
    const clean = understood(node, CONFIG);
    for (const [habit, retype] of Object.entries({ ...EDITORS, ...COMMENTS, ...SHELL })) {
      node.write(SUBNET_FILE, retype(CLEAN));
      expect(understood(node, CONFIG), habit).toBe(clean);
    }
  });

  test("a config reads the same from any editor", async () => {
    const node = await newNode({ binary });
    const clean = understood(node, CONFIG);
    for (const [habit, retype] of Object.entries(EDITORS)) {
      expect(understood(node, retype(`${JSON.stringify(CONFIG, null, 2)}\n`)), habit).toBe(clean);
    }
  });

  test("a resolv.conf reads the same from any editor", async () => {
    const node = await newNode({ binary });
    const text = "nameserver 10.96.0.10\nsearch svc.example example\noptions ndots:5\n";
    const dns = { nameservers: ["10.96.0.10"], search: ["svc.example", "example"], options: ["ndots:5"] };
    const config = hostLocalConfig({ resolvConf: "/run/resolv.conf" });
    const tabs = (clean: string) => clean.replaceAll(" ", "\t ");
    for (const [habit, retype] of Object.entries({ ...EDITORS, ...COMMENTS, tabs })) {
      node.write("/run/resolv.conf", retype(text));
      expect(node.add(node.pod(), config).dns, habit).toEqual(dns);
    }
    node.write("/run/resolv.conf", Buffer.from(`\ufeff${text}`, "utf16le"));
    expectError(node.fails("ADD", node.pod(), config), 7, "/run/resolv.conf", "UTF-16");
  });

  test.for([
    [{ ...IPV4, FLANNEL_SUBNET: "10.42.0.1/24" }, /10\.42\.0\.0\/24.*outside.*10\.244\.0\.0\/16/],
    [{ ...DUAL_STACK, FLANNEL_IPV6_SUBNET: "fd00:9::1/64" }, /fd00:9::\/64.*outside.*fd00:10:244::\/56/],
  ] as const)("a subnet outside its network is served, with the warning %$", async ([subnet, warning]) => {
    const node = await newNode({ binary, subnet });
    expect(node.cni("ADD", node.pod(), CONFIG)).toMatchObject({ status: 0, stderr: expect.stringMatching(warning) });
  });

  describe("refuses", () => {
    const shared = untouchedNode(binary);
    function refusalOf(text: string | Buffer) {
      const subnetFile = "/run/flannel/typed.env";
      shared.node.write(subnetFile, text);
      const error = shared.node.fails("ADD", shared.pod, { ...CONFIG, subnetFile });
      expectError(error, 7, "failed to load flannel 'subnet.env' file", subnetFile);
      return error.text;
    }

    test.for([
      "FLANNEL_IPMASQ=maybe",
      "FLANNEL_IPMASQ=",
      "FLANNEL_MTU",
      "FLANNEL_MTU 1450",
      "FLANNEL_MTU: 1450",
      "FLANNEL_MTU=1,450",
      "FLANNEL_MTU=-1",
      "FLANNEL_MTU=4294967296",
      "FLANNEL_MTU=$MTU",
      'FLANNEL_MTU="1450',
      "FLANNEL_MTU=1450 FLANNEL_IPMASQ=true",
      "FLANNEL_SUBNET=10.244.1.1",
      "FLANNEL_SUBNET=10.244.01.1/24",
      "FLANNEL_SUBNET=10.244.1.1/24,10.244.2.1/24",
      "FLANNEL_SUBNET=10.244.1.1/32",
      "FLANNEL_SUBNET=10.244.1.\xff/24",
      "FLANNEL_NETWORK=10.244.0.0/16,",
      "FLANNEL_IPV6_SUBNET=fd00:::1/64",
    ])("%j, by file, line and key", (line) => {
      const text = refusalOf(Buffer.from(`# typed\r\n${CLEAN}${line}\n`, "latin1"));
      expect(text).toContain(`line 6: ${line.match(/\w+/)![0]}`);
    });

    test("a subnet.env in UTF-16", () => {
      expect(refusalOf(Buffer.from(`\ufeff${CLEAN}`, "utf16le"))).toContain("UTF-16");
    });

    test("a subnet.env with a misspelt key, by the key that is missing", () => {
      expect(refusalOf(CLEAN.replace("FLANNEL_MTU", "FLANEL_MTU"))).toContain("is missing FLANNEL_MTU");
    });

    test.for(["flannel", "bridge", "host-local"])("a whole conflist handed to %s, as such", (as) => {
      const list = { cniVersion: "1.0.0", name: "cbr0", plugins: [{ type: "flannel" }, { type: "portmap" }] };
      expectError(shared.node.fails("ADD", shared.pod, list, { as }), 7, "plugin list", ".conflist");
    });

    test.for([
      ["a trailing comma", '"name": "cbr0",}'],
      ["a comment", '// ours\n"name": "cbr0"}'],
      ["single quotes", "'name': 'cbr0'}"],
      ["curly quotes", '"name": “cbr0”}'],
      ["True", '"name": "cbr0", "ipMasq": True}'],
    ])("a config with %s, by its line", ([, rest]) => {
      expectError(shared.node.fails("ADD", shared.pod, `{\n"type": "flannel",\n${rest}`), 6, "line 3");
    });
  });
});
