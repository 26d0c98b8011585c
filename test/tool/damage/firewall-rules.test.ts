// Each kind of rule, in each backend and both families: doctor must agree with the packets, and quote the rule.
import { describe, expect, test } from "vitest";
import { V4, V6 } from "../../../testbed/flanneld.ts";
import { iptablesRules, nftRules, SOUND_RULESETS, type Variant } from "../../support/rulesets.ts";
import { matchesFor } from "./matches.ts";
import { newRig, type Rig } from "./rig.ts";

const VARIANTS: Variant[] = ["nft", "legacy"];

function dualStackRig(variant: Variant = "nft") {
  return newRig({ backend: "vxlan", dualStack: true, masquerades: true, firewall: `iptables-${variant}` });
}

/** Returns the evidence of doctor's findings. */
async function expectAgreement(rig: Rig, what: string) {
  const { report, disagreements, isFalseAlarm, isAnyCut } = await rig.compare();
  expect.soft(disagreements, what).toEqual([]);
  expect.soft(isFalseAlarm, what).toBe(false);
  expect.soft(report.status, what).toBe(isAnyCut ? 1 : 0);
  return report.findings.map((finding) => finding.evidence).join("\n");
}

const pairs = () => matchesFor(V4).map((match, i) => [match, matchesFor(V6)[i]]);

describe.for(VARIANTS)("iptables-%s", (variant) => {
  const programs = [`iptables-${variant}`, `ip6tables-${variant}`];

  test("every match, quoted as iptables prints it", async () => {
    const rig = await dualStackRig(variant);
    for (const pair of pairs().filter(([match]) => match.iptables)) {
      const insertions = programs.map(
        (program, i) => `${program} -I FORWARD ${pair[i].iptables} -j REJECT; ${program} -S FORWARD 1`,
      );
      const printed = rig.one.sh(insertions.join("\n")).trim().split("\n");
      const evidence = await expectAgreement(rig, printed[0]);
      programs.forEach((program, i) => {
        if (evidence.includes(program)) expect.soft(evidence).toContain(printed[i]);
      });
      rig.one.sh(programs.map((program) => `${program} -D FORWARD 1`).join("\n"));
    }
  });

  test("the members of an ipset", async () => {
    const rig = await dualStackRig(variant);
    const sets = {
      "net src": ["hash:net", "10.244.0.0/16", "10.244.1.3 nomatch"],
      "service dst,dst": ["hash:ip,port", "10.244.2.2,tcp:8080", "10.244.1.2,udp:8080"],
      "hairpin dst,dst,src": ["hash:ip,port,ip", "10.244.1.2,tcp:8080,10.244.1.3"],
      "ports dst": ["bitmap:port range 0-65535", "443"],
    };
    for (const [use, [type, ...members]] of Object.entries(sets)) {
      const [name] = use.split(" ");
      rig.one.sh(
        [`ipset create ${name} ${type}`, ...members.map((member) => `ipset add ${name} ${member}`)].join("\n"),
      );
      rig.one.sh(`${programs[0]} -I FORWARD -m set --match-set ${use} -j DROP`);
      expect(await expectAgreement(rig, use)).toContain(`-A FORWARD -m set --match-set ${use} -j DROP`);
      rig.one.sh(`${programs[0]} -D FORWARD 1`);
    }
  });

  test("a match that cannot be judged matters only where it could change the outcome", async () => {
    const rig = await dualStackRig(variant);
    const chance = "-m statistic --mode random --probability 0.5";
    iptablesRules(
      rig.one,
      programs[0],
      "filter",
      `-I FORWARD ${chance} -j ACCEPT\n-I FORWARD -p udp ${chance} -j DROP`,
    );
    expect(await expectAgreement(rig, "chance")).toBe("");
    iptablesRules(rig.one, programs[0], "filter", `-I FORWARD -d 203.0.113.1 ${chance} -j DROP`);
    const { report } = await rig.compare();
    expect(report.status).toBe(0);
    const unknown = report.paths
      .filter((path) => path.verdict !== "open")
      .map((path) => `${path.kind} ${path.verdict}`);
    expect(unknown).toEqual(["outside unknown", "outside unknown", "host-port unknown"]);
    expect(JSON.stringify(report)).toContain("-A FORWARD -d 203.0.113.1/32 -m statistic");
  });

  test("a match on a connection's addresses, before there is a connection", async () => {
    const rig = await dualStackRig(variant);
    iptablesRules(rig.one, programs[0], "raw", "-I PREROUTING -m conntrack --ctorigdst 10.244.0.0/16 -j DROP");
    expect(await expectAgreement(rig, "untracked")).toBe("");
  });

  test("other programs' rules, all at once", async () => {
    const rig = await dualStackRig(variant);
    for (const [name, install] of Object.entries(SOUND_RULESETS)) {
      install(rig.one, variant);
      expect(await expectAgreement(rig, name)).toBe("");
    }
  });
});

describe("nftables", () => {
  test("every match, quoted as nft prints it", async () => {
    const rig = await dualStackRig();
    for (const pair of pairs().filter(([match]) => match.nft)) {
      const rules = pair.map((match) => `${match.nft} drop;`).join(" ");
      nftRules(rig.one, `table inet wall { chain through { type filter hook forward priority 0; ${rules} }; }`);
      const printed = rig.one.sh("nft -s list chain inet wall through").split("\n")[3].trim();
      const evidence = await expectAgreement(rig, printed);
      // nft finds the name of an interface's index, has a short form for flags, and lists a hash in its own order.
      if (evidence !== "" && !/^oif |^tcp flags| \. 80\b/.test(printed)) expect.soft(evidence).toContain(printed);
      nftRules(rig.one, "delete table inet wall");
    }
  });

  test("chains run in the order of their priorities, across backends", async () => {
    const rig = await dualStackRig("legacy");
    iptablesRules(rig.one, "iptables-legacy", "filter", "-I FORWARD -m mark --mark 1 -j DROP");
    const marking = (priority: number, pod: number) =>
      `chain pod${pod} { type filter hook forward priority ${priority}; ip saddr 10.244.1.${pod} meta mark set 1; }`;
    nftRules(rig.one, `table ip marks { ${marking(-1, 2)}; ${marking(1, 3)}; }`);
    expect(await expectAgreement(rig, "marks")).toContain("-A FORWARD -m mark --mark 0x1 -j DROP");
  });

  test("NAT by a map of addresses and ports hides a host port", async () => {
    const rig = await dualStackRig();
    const rule = "dnat ip addr . port to tcp dport map { 9000 : 10.244.1.77 . 81 }";
    nftRules(rig.one, `table ip early { chain in { type nat hook prerouting priority -100; ${rule}; }; }`);
    expect(await expectAgreement(rig, rule)).toContain("10.244.1.77");
  });
});
