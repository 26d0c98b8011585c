// Nomad's own chain, loopback, bridge, firewall and portmap, with only our file. It sends CHECK whenever its agent starts.
import { expect, test } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import {
  chainedFiles,
  CNI_PATH,
  dropForwarded,
  expectReachable,
  hostPortRules,
  hostVeths,
  leases,
  outside,
  OUTSIDE,
  rulesNaming,
  UPLINK,
  waitUntil,
} from "../support/index.ts";
import { makeRootfs, PAGE, ROOTFS } from "./support/image.ts";
import { fetchPage } from "./support/network.ts";
import { newSandbox } from "./support/sandbox.ts";

// The agent talks to nothing but itself: no update check, no Consul or Vault, and no cloud's metadata address.
const AGENT = `
  data_dir = "/run/nomad/data"
  bind_addr = "127.0.0.1"
  log_level = "trace"
  disable_update_check = true
  advertise {
    http = "127.0.0.1"
    rpc = "127.0.0.1"
    serf = "127.0.0.1"
  }
  consul {
    auto_advertise = false
    server_auto_join = false
    client_auto_join = false
  }
  server {
    enabled = true
    bootstrap_expect = 1
  }
  client {
    enabled = true
    servers = ["127.0.0.1"]
    network_interface = "${UPLINK.ifname}"
    preferred_address_family = "ipv4"
    cni_path = "${CNI_PATH}"
    cpu_total_compute = 1000
    options = {
      "driver.allowlist" = "raw_exec"
      "fingerprint.allowlist" = "arch,bridge,cgroup,cni,cpu,host,memory,network,nomad,plugins_cni,signal,storage"
      "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    }
  }
  plugin "raw_exec" {
    config {
      enabled = true
    }
  }`;

const JOB = `
  job "web" {
    group "web" {
      reschedule {
        attempts = 0
        unlimited = false
      }
      network {
        mode = "bridge"
        port "http" {
          static = 8080
          to = 80
        }
      }
      task "web" {
        driver = "raw_exec"
        kill_timeout = "1s"
        config {
          command = "${ROOTFS}/bin/httpd"
          args = ["-f", "-p", "80", "-h", "${ROOTFS}/www"]
        }
        resources {
          cpu = 50
          memory = 32
        }
      }
    }
  }`;

const PATIENCE_MS = 120_000;

test("a bridge job with a port works behind a FORWARD policy of DROP, and survives its agent's restart", async () => {
  const sandbox = await newSandbox({ subnet: null });
  const { node } = sandbox;
  const world = outside(node);
  dropForwarded(node);
  makeRootfs(node);
  node.installOurs("loopback", "bridge", "host-local", "firewall", "portmap");
  node.write("/run/nomad/agent.hcl", AGENT);
  node.write("/run/nomad/web.hcl", JOB);

  const api = (path: string) => {
    const { stdout } = node.run(["sh", "-c", 'sleep 0.3; busybox wget -qO- "$0"', `http://127.0.0.1:4646/v1/${path}`]);
    return stdout === "" ? undefined : JSON.parse(stdout);
  };
  const leased = () => Object.keys(leases(node, "nomad", "/run/cni"));
  const startAgent = () => {
    const script = 'echo $$ >/run/nomad/pid; CHECKPOINT_DISABLE=1 exec "$0" agent -config /run/nomad/agent.hcl';
    sandbox.daemon("sh", "-c", script, toolPath("nomad"));
    waitUntil("Nomad's node is ready", () => api("nodes")?.[0]?.Status === "ready", PATIENCE_MS);
  };
  const restartAgent = () => {
    node.sh('pid=$(cat /run/nomad/pid); kill "$pid"; while [ -e "/proc/$pid/exe" ]; do sleep 0.1; done');
    startAgent();
  };

  const nomad = (...args: string[]) => sandbox.must(["nomad", ...args], { CHECKPOINT_DISABLE: "1" });
  const runJob = () => {
    nomad("job", "run", "-detach", "/run/nomad/web.hcl");
    const running = () => api("allocations")?.find(({ ClientStatus }) => ClientStatus === "running");
    waitUntil("the job runs", () => running() !== undefined, PATIENCE_MS);
    return { id: running().ID, address: leased()[0] };
  };
  const veths = () => hostVeths(node).map(({ ifindex }) => ifindex);

  const awaitLog = (text: string) =>
    waitUntil(`Nomad logs ${text}`, () => node.read("/run/logs/sh").includes(text), PATIENCE_MS);

  startAgent();
  const stopped = runJob();
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  expectReachable(node.existingPod(stopped.id, ""), OUTSIDE.v4);
  nomad("job", "stop", "-detach", "web");
  waitUntil("the allocation is deleted", () => leased().length === 0, PATIENCE_MS);
  expect([rulesNaming(node, stopped.address), hostPortRules(node), chainedFiles(node)]).toEqual([[], [], []]);

  const { id, address } = runJob();
  const before = veths();
  restartAgent();
  // The agent restores allocations in the background. These hooks include the CHECK.
  awaitLog(`finished pre-run hooks: alloc_id=${id}`);
  expect(node.read("/run/logs/sh")).not.toContain("network configuration check failed");
  expect([fetchPage(world, UPLINK.v4, 8080), veths(), api(`allocation/${id}`).ClientStatus]).toEqual([
    PAGE,
    before,
    "running",
  ]);

  // A damaged rule shows that Nomad does ask firewall.
  node.sh(`iptables -D CNI-FORWARD -s ${address} -j ACCEPT`);
  restartAgent();
  awaitLog(`expected rule [-s ${address}/32 -j ACCEPT] not found`);
});
