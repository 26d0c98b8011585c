import { describe, expect } from "vitest";
import { PLUGINS } from "../../../src/config/plugins.ts";
import { VERSION } from "../../../src/version.ts";
import {
  addressesOf,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  filesUnder,
  flannelConfig,
  hostLocalConfig,
  keeping,
  link,
  linkNames,
  OUR_PLUGINS,
  STOCK_CONFIG,
  SUBNET_FILE,
  test,
} from "../../support/index.ts";

const VERSIONS = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
const CONFIGS = { flannel: flannelConfig(), bridge: bridgeConfig(), "host-local": hostLocalConfig() };

describe.for(Object.entries(CONFIGS))("under the name %s", ([as, config]) => {
  test("with no CNI_COMMAND it says what it is on stderr", ({ node }) => {
    const { status, stdout, stderr } = node.cni("", undefined, "", { as });
    expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
    const [title, versions] = stderr.split("\n");
    expect(title).toMatch(new RegExp(`^CNI .*${as}`));
    expect(versions).toBe(`CNI protocol versions supported: ${VERSIONS.join(", ")}`);
  });

  test("VERSION lists every spec version, whatever else is passed", ({ node }) => {
    const asPodmanAsks = { as, netns: "dummy", env: { CNI_PATH: "dummy" } };
    for (const reply of [
      node.succeeds("VERSION", undefined, "", { as, env: { CNI_PATH: undefined } }),
      node.succeeds("VERSION", undefined, { cniVersion: "1.0.0" }, asPodmanAsks),
    ]) {
      expect(reply).toEqual({ cniVersion: expect.toBeOneOf(VERSIONS), supportedVersions: VERSIONS });
    }
  });

  test("every verb succeeds with nothing on stderr, and only ADD prints", ({ node, pod }) => {
    const current = { ...config, cniVersion: "1.1.0" };
    const added = node.cni("ADD", pod, current);
    expect(added).toMatchObject({ status: 0, stderr: "" });
    const silent = { status: 0, stdout: "", stderr: "" };
    expect(node.cni("CHECK", pod, { ...current, prevResult: added.json })).toMatchObject(silent);
    expect(node.cni("STATUS", undefined, current)).toMatchObject(silent);
    expect(node.cni("GC", undefined, keeping(current, [pod]))).toMatchObject(silent);
    expect(node.cni("DEL", pod, current)).toMatchObject(silent);
    expectNothingLeft(node, pod);
  });

  test("missing variables are listed, and an empty one counts as missing", ({ node }) => {
    const missing = (verb) => node.fails(verb, undefined, config, { env: { CNI_IFNAME: undefined } });
    expectError(missing("ADD"), 4, "required env variables [CNI_CONTAINERID,CNI_NETNS,CNI_IFNAME] missing");
    expectError(missing("CHECK"), 4, "[CNI_CONTAINERID,CNI_NETNS,CNI_IFNAME] missing");
    expectError(missing("DEL"), 4, "[CNI_CONTAINERID,CNI_IFNAME] missing");
  });

  test("option names match in any letter case", ({ node, pod }) => {
    const shouted = JSON.stringify(config).replace(
      /"(name|cniVersion|delegate|ipam|ranges|subnet|isGateway)":/g,
      (key) => key.toUpperCase(),
    );
    const result = node.add(pod, shouted, { as });
    expect(result).toMatchObject({ cniVersion: "1.0.0", ips: [{ address: expect.stringMatching(/\.2\/24$/) }] });
  });

  test("unknown keys are ignored, and null stands for an absent option", ({ node, pod }) => {
    const result = node.add(pod, { ...config, comment: [{ any: "thing" }], dns: null, runtimeConfig: null, mtu: null });
    expect(result.ips).toHaveLength(1);
  });
});

describe("a refused call changes nothing", () => {
  const config = flannelConfig();
  const text = JSON.stringify(config);

  test.for([
    ["a container id with a slash", "ADD", config, { id: "a/b" }, 4, "invalid characters in containerID"],
    ["a container id starting with a dot", "DEL", config, { id: ".a" }, 4, "invalid characters in containerID"],
    ["a 16-byte interface name", "ADD", config, { ifname: "x".repeat(16) }, 4, "interface name is too long"],
    ["the interface name ..", "ADD", config, { ifname: ".." }, 4, "interface name is . or .."],
    ["a colon in the interface name", "ADD", config, { ifname: "eth0:1" }, 4, "interface name contains"],
    ["a space in the interface name", "ADD", config, { ifname: "eth 0" }, 4, "interface name contains"],
    ["an unknown verb", "add", config, {}, 4, "unknown CNI_COMMAND: add"],
    ["empty stdin", "ADD", "", {}, 6, "network config"],
    ["a list on stdin", "ADD", "[]", {}, 6, "network config"],
    ["cut-off JSON", "ADD", text.slice(0, -1), {}, 6, "network config"],
    ["text after the JSON", "ADD", `${text} {}`, {}, 6, "network config"],
    ["no network name", "ADD", { ...config, name: undefined }, {}, 7, "missing network name"],
    [
      "a network name with a slash",
      "ADD",
      { ...config, name: "a/b" },
      {},
      7,
      "invalid characters found in network name",
    ],
    ["an abbreviated version", "ADD", { ...config, cniVersion: "1.0" }, {}, 1, "incompatible CNI versions"],
    ["a future version", "ADD", { ...config, cniVersion: "2.0.0" }, {}, 1, "incompatible CNI versions"],
    ["CHECK before 0.4.0", "CHECK", STOCK_CONFIG, {}, 1, "config version does not allow CHECK"],
    ["GC before 1.1.0", "GC", config, {}, 1, "config version does not allow GC"],
    ["STATUS before 1.1.0", "STATUS", config, {}, 1, "config version does not allow STATUS"],
    ["a number given as text", "ADD", flannelConfig({ mtu: "1400" }), {}, 7, "mtu"],
    ["a boolean given as text", "ADD", flannelConfig({ ipMasq: "true" }), {}, 7, "ipMasq"],
    ["a namespace that does not exist", "ADD", config, { netns: "/run/netns/gone" }, 8, "failed to open netns"],
    ["a file that is no namespace", "ADD", config, { netns: SUBNET_FILE }, 8, "failed to open netns"],
    ["CNI_ARGS without a value", "ADD", config, { args: "IgnoreUnknown=1;A" }, 4, 'invalid pair "A"'],
    ["unknown CNI_ARGS", "ADD", config, { args: "A=1;B=2" }, 4, /unknown args.*A=1.*B=2/],
    ["unknown CNI_ARGS with IgnoreUnknown off", "ADD", config, { args: "IgnoreUnknown=0;A=1" }, 4, "unknown args"],
    ["an IgnoreUnknown that is no boolean", "ADD", config, { args: "IgnoreUnknown=yes" }, 4, "IgnoreUnknown=yes"],
  ] as const)("%s", ([, verb, input, options, code, phrase], { node, pod }) => {
    expectError(node.fails(verb, pod, input, options), code, phrase);
    expect(linkNames(node)).toEqual(["lo"]);
    expect(linkNames(pod)).toEqual(["lo"]);
    expect(filesUnder(node, "/var/lib/cni")).toEqual([]);
  });
});

test("an error holds the spec's fields and no others", ({ node, pod }) => {
  const { json } = node.cni("ADD", pod, flannelConfig({}, { subnetFile: "/run/absent" }));
  expect(json).toEqual({ cniVersion: "1.0.0", code: 11, msg: expect.any(String), details: expect.any(String) });
});

test("IgnoreUnknown works in any position and spelling of true", ({ node }) => {
  for (const args of ["IgnoreUnknown=1;K8S_POD_NAME=web", "K8S_POD_NAME=web;K8S_POD_UID=1;IgnoreUnknown=TRUE"]) {
    expect(node.add(node.pod(), STOCK_CONFIG, { args }).ips).toHaveLength(1);
  }
});

test("of two spellings of an option, the last wins", ({ node, pod }) => {
  node.add(pod, bridgeConfig({ mtu: 1300, MTU: 1400 }));
  expect(link(pod, "eth0").mtu).toBe(1400);
});

test("under any other name the binary is flannel", ({ node, pod }) => {
  node.must(["ln", "-s", "flannel", `${OUR_PLUGINS}/flannel-amd64`]);
  expect(addressesOf(node.add(pod, STOCK_CONFIG, { as: "flannel-amd64" }))).toEqual(["10.244.1.2"]);
});

test("CNI_NETNS_OVERRIDE lifts the ban on the plugin's own namespace", ({ node }) => {
  const host = { id: "host", netns: "/proc/self/ns/net" };
  expectError(node.fails("ADD", host, hostLocalConfig()), 8, "should not be the same");
  const result = node.add(host, hostLocalConfig(), { env: { CNI_NETNS_OVERRIDE: "true" } });
  expect(addressesOf(result)).toEqual(["10.1.0.2"]);
});

test.for(PLUGINS.map(({ name }) => name))(
  "%s names upstream's release first, as Nomad needs, and then ours",
  (name, { node }) => {
    const { stderr } = node.run([`${OUR_PLUGINS}/${name}`]);
    const versions = stderr.split(/\s+/).filter((word) => /^v?\d+(\.\d+)*$/.test(word));
    expect(versions.slice(0, 2)).toEqual(["v1.9.1", VERSION]);
    expect(stderr).toMatch(`CNI ${name} plugin`);
    // The tool of 0.1.0 recognises our binaries by this text.
    expect(stderr).toContain("CNI Plugin flannel version flannelette ");
  },
);
