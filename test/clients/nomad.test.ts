// Nomad's own chain, loopback, bridge, firewall and portmap, with only our file. It sends CHECK whenever its agent starts.
import { expect, test } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import {
  chainedFiles,
  CNI_PATH,
  dropForwarded,
  expectReachable,
  filterRules,
  hostPortRules,
  hostVeths,
  leases,
  outside,
  OUTSIDE,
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
  const allocations = () => (api("allocations") ?? []).map(({ ID, ClientStatus }) => ({ ID, ClientStatus }));
  const startAgent = () => {
    const script = 'echo $$ >/run/nomad/pid; CHECKPOINT_DISABLE=1 exec "$0" agent -config /run/nomad/agent.hcl';
    sandbox.daemon("sh", "-c", script, toolPath("nomad"));
    // The API is served once the client has restored its allocations.
    waitUntil("Nomad's node is ready", () => api("nodes")?.[0]?.Status === "ready", PATIENCE_MS);
  };
  const restartAgent = () => {
    node.sh('pid=$(cat /run/nomad/pid); kill "$pid"; while [ -e "/proc/$pid/exe" ]; do sleep 0.1; done');
    startAgent();
  };

  startAgent();
  sandbox.must(["nomad", "job", "run", "-detach", "/run/nomad/web.hcl"], { CHECKPOINT_DISABLE: "1" });
  waitUntil("the job runs", () => allocations()[0]?.ClientStatus === "running", PATIENCE_MS);
  const before = allocations();
  const [address] = Object.keys(leases(node, "nomad"));
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  expect(filterRules(node)).toContain(`-A CNI-FORWARD -s ${address}/32 -j ACCEPT`);
  expectReachable(node.existingPod(before[0].ID, ""), OUTSIDE.v4);
  const veths = hostVeths(node).map(({ ifindex }) => ifindex);

  restartAgent();
  expect(fetchPage(world, UPLINK.v4, 8080)).toBe(PAGE);
  expect([allocations(), hostVeths(node).map(({ ifindex }) => ifindex)]).toEqual([before, veths]);

  // Nomad ends an allocation whose CHECK fails, which shows that firewall was asked, and had passed, the first time.
  node.sh(`iptables -D CNI-FORWARD -s ${address} -j ACCEPT`);
  restartAgent();
  waitUntil("the allocation has lost its network", () => Object.keys(leases(node, "nomad")).length === 0, PATIENCE_MS);
  expect(sandbox.node.read("/run/logs/sh")).toContain(`expected rule [-s ${address}/32 -j ACCEPT] not found`);
  expect([filterRules(node).filter((rule) => rule.includes(address)), hostPortRules(node), chainedFiles(node)]).toEqual(
    [[], [], []],
  );
});
