// `doctor` beside our daemon needs no --nodes: it takes the wanted state, and what the probes have shown, from the daemon.
import { expect, test } from "vitest";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import {
  configOf,
  dropOnSwitch,
  eventually,
  expectReach,
  installPlugin,
  type LanNode,
  linkOf,
  runPod,
  startAll,
  useLan,
} from "./support/index.ts";

const lan = useLan();

function doctor(node: LanNode) {
  const report = JSON.parse(node.run([`${CHECKOUT}/dist/flannelette`, "doctor", "--json"]).stdout);
  return { ...report, ids: report.findings.map(({ id }) => id) };
}

async function twoNodes(options = {}) {
  const nodes = [await lan.addNode(), await lan.addNode()];
  const [launch] = nodes.map((node) => installPlugin(node));
  const daemons = await startAll(nodes, { ...launch, config: configOf("vxlan", options, "dual"), args: ["--ip-masq"] });
  const pods = nodes.map((node) => runPod(node));
  await expectReach(pods[0], pods[1]);
  return { nodes, daemons };
}

test.for([{}, { DirectRouting: true }])(
  "a sound node draws no finding from doctor or the daemon: %j",
  async (options) => {
    const { nodes, daemons } = await twoNodes(options);
    await daemons[0].until(async () => {
      const direct_subnets = "DirectRouting" in options ? 2 : 0;
      expect(await daemons[0].metrics()).toMatchObject({ direct_subnets, 'peers{network="cbr0",family="ipv6"}': 1 });
    });
    await eventually(() => expect(doctor(nodes[0])).toMatchObject({ node: nodes[0].name, findings: [] }));
    expect(doctor(nodes[0]).areas).toContainEqual({
      name: "overlay",
      status: "ok",
      summary: expect.stringContaining("1 other"),
    });
    expect(daemons[0].lines(" warning: ")).toEqual([]);
  },
);

test("it names a peer whose entries are wrong, and one that the wire loses, but trusts no dead daemon", async () => {
  const { nodes, daemons } = await twoNodes();
  const [one, other] = nodes;
  const lift = dropOnSwitch(lan, other, "udp dport 8472");
  await eventually(() =>
    expect(doctor(one).findings).toMatchObject([
      { id: "peer-unreachable", evidence: expect.stringContaining(other.name) },
    ]),
  );
  expect(doctor(one).ok).toBe(false);
  lift();

  one.write("/run/flannel/paused", "");
  one.sh(`bridge fdb replace ${linkOf(other, "flannel.1").address} dev flannel.1 dst 172.30.0.99`);
  await eventually(() => expect(doctor(one).ids).toEqual(expect.arrayContaining(["peer-changed", "healing-paused"])));
  expect(doctor(one).findings.find(({ id }) => id === "peer-changed").evidence).toContain(
    `${other.name} is at ${other.address}`,
  );

  await daemons[0].stop("SIGKILL");
  await eventually(() => expect(doctor(one).ids).not.toContain("healing-paused"));
  expect(doctor(one).node).toBeUndefined();
});
