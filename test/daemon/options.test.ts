// The command line, the environment and net-conf.json: what is accepted, and what a refusal says.
import { expect, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import { ALLOC, DAEMON, fileStore, kubeconfig, refusalOf, SERVER, startFlanneld, useLan } from "./support/index.ts";

const lan = useLan();

test("flags in Go's syntax win over variables, and an empty variable is none", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node), {
    args: [
      "-subnet-file",
      "/run/a.env",
      "--subnet-file=/run/b/c.env",
      "-ip-masq=T",
      "--healthz-port",
      "0x1f91",
      "--vmodule=x=2",
    ],
    env: { FLANNELD_SUBNET_FILE: "/run/d.env", FLANNELD_IP_MASQ: "false", FLANNELD_IFACE: "", EVENT_QUEUE_DEPTH: "10" },
  });
  await daemon.ready();
  expect(node.read("/run/b/c.env")).toContain("FLANNEL_IPMASQ=true\n");
  expect(["/run/a.env", "/run/d.env", SUBNET_FILE].filter((file) => node.exists(file))).toEqual([]);
});

test("what upstream passes over in silence gets a warning, and has the same effect", async () => {
  const node = await lan.addNode();
  const daemon = startFlanneld(node, fileStore(node), {
    args: ["--iptables-forward-rules", "false", "--subnet-file=/run/a.env", "--etcd-password=hunter2"],
    env: { FLANNELD_SUBNET_FILE: "/run/b.env", FLANNELD_IP_MASQ: "yes" },
    config: {
      ...ALLOC,
      IPv6Network: "fd00::/48",
      Netwrok: 1,
      Backend: { Type: "alloc", EnableNFTables: true, VNI: "x" },
    },
  });
  await daemon.ready();
  expect(node.read("/run/b.env")).toContain("FLANNEL_IPMASQ=false\n");
  for (const warning of [
    "the command line is ignored from word 5 on",
    'FLANNELD_IP_MASQ is "yes", and counts as false',
    '"Netwrok" is ignored',
    '"Backend.EnableNFTables" is ignored; move it out of Backend',
    '"IPv6Network" is ignored; add "EnableIPv6": true',
  ]) {
    expect(daemon.log).toContain(warning);
  }
  expect(daemon.log).not.toContain("hunter2");
});

test("--version and --help print to stderr, as upstream's do", async () => {
  const node = await lan.addNode();
  expect(node.run([DAEMON, "-version"])).toMatchObject({
    status: 0,
    stdout: "",
    stderr: expect.stringMatching(/^v\d/),
  });
  expect(node.run([DAEMON, "-h"])).toMatchObject({ status: 0, stderr: expect.stringContaining("--kube-subnet-mgr") });
});

test("a wrong option is named", async () => {
  const node = await lan.addNode();
  const kube = ["--kube-subnet-mgr", `--kube-api-url=http://${SERVER}`];
  const cases: [string[], string, Record<string, string>?][] = [
    [["--etcd-pasword=hunter2"], "flag provided but not defined: -etcd-pasword"],
    [["--iface"], "flag needs an argument: -iface"],
    [["--ip-masq=yes"], 'invalid value "yes" for flag -ip-masq: give true or false'],
    [["--healthz-port=80a"], 'invalid value "80a" for flag -healthz-port'],
    [["--healthz-port=70000"], "--healthz-port is 70000"],
    [["--healthz-ip=172.30.9.9"], "cannot assign requested address; give --healthz-ip"],
    [["--subnet-lease-renew-margin=1440"], "give a number from 1 to 1439"],
    [["--public-ip=172.30.0.1/24"], '--public-ip is "172.30.0.1/24"'],
    [["--public-ipv6=172.30.0.1"], "give an IPv6 address"],
    [["--iface-regex=eth[0"], '--iface-regex is "eth[0"'],
    [[`--etcd-endpoints=http://${SERVER},https://root:hunter2@${SERVER}`], "URL 2 of --etcd-endpoints cannot be used"],
    [["--etcd-endpoints=unix:///run/etcd.sock"], "neither https nor http"],
    [["--etcd-certfile=/run/own.crt"], "give both --etcd-certfile and --etcd-keyfile"],
    [["--kube-subnet-mgr"], "give --kubeconfig-file or --kube-api-url"],
    [kube, "set NODE_NAME, or both POD_NAME and POD_NAMESPACE"],
    [[...kube, "--kube-annotation-prefix=a/b/c"], '--kube-annotation-prefix is "a/b/c"'],
    [
      [...kube, "--net-config-path=/run/none.json"],
      "open /run/none.json: no such file or directory; give --net-config-path",
    ],
    [[], 'FLANNELETTE_TIMEOUT_MS is "5s"', { FLANNELETTE_TIMEOUT_MS: "5s" }],
    [[], 'FLANNELETTE_HOST_PROC lacks "/none/sys/net"', { FLANNELETTE_HOST_PROC: "/none" }],
  ];
  for (const [args, complaint, env] of cases) {
    const log = await refusalOf(node, { args, env });
    expect(log).toContain(complaint);
    expect(log).not.toContain("hunter2");
  }
});

test("net-conf.json as editors and k3s save it", async () => {
  const node = await lan.addNode();
  const config =
    '\ufeff{\r\n\t"network": "10.244.3.4/16",\r\n\t"EnableIPv6": false, "IPv6Network": "::/0", "SubnetLen": null,\r\n' +
    '\t"BACKEND": {"type": "Alloc"}\r\n}\r\n';
  const daemon = startFlanneld(node, fileStore(node), { config });
  await daemon.ready();
  expect(daemon.subnetFile()).toContain("FLANNEL_NETWORK=10.244.0.0/16\n");
  expect(daemon.lines("is ignored")).toEqual([]);
});

test("a wrong net-conf.json is refused with the key and the remedy, before anything changes", async () => {
  const node = await lan.addNode();
  const store = fileStore(node);
  const text = JSON.stringify(ALLOC, null, 2);
  const backend = (Backend) => ({ ...ALLOC, Backend });
  const cases: [object | string | Buffer, string][] = [
    ["", "write at least"],
    [Buffer.from(`\ufeff${text}`, "utf16le"), "save it as UTF-8"],
    [
      text.replace('"alloc"', '"alloc",'),
      "line 5, column 3: expected a key in double quotes, but found '}'); remove the comma",
    ],
    [text.replace("{", "{ // pods"), "remove its comments"],
    [text.replaceAll('"', "\u201d"), "use plain double quotes"],
    ["Network: 10.244.0.0/16\n", "not as YAML"],
    [JSON.stringify(text), "remove the quotes"],
    [{ Backend: ALLOC.Backend }, "Network is missing; write the IPv4 network"],
    [{ ...ALLOC, Network: "10.244.0.0" }, 'Network is "10.244.0.0"'],
    [{ ...ALLOC, Network: "10.244.0.0/16,fd00::/48" }, 'Network is "10.244.0.0/16,fd00::/48"'],
    [{ ...ALLOC, EnableIPv6: true }, "IPv6Network is missing"],
    [{ ...ALLOC, EnableIPv6: "true" }, 'EnableIPv6 must be true or false, but is the string "true"'],
    [{ ...ALLOC, EnableIPv4: false }, "both false"],
    [{ Network: ALLOC.Network }, "Backend is missing, which means udp"],
    [backend("vxlan"), "Backend must be an object"],
    [backend({}), "Backend.Type is missing"],
    ...["udp", "ipsec", "extension", "tencent-vpc"].map((Type): [object, string] => [
      backend({ Type }),
      `Backend.Type is "${Type}", which only upstream's flanneld has; use vxlan`,
    ]),
    [backend({ Type: "hostgw" }), '"hostgw", which is no backend'],
    [backend({ Type: "vxlan", VNI: "1" }), 'Backend.VNI must be an integer from 0 to 16777215, but is the string "1"'],
    [backend({ Type: "vxlan", Port: 70000 }), "Backend.Port must be an integer from 0 to 65535"],
    [backend({ Type: "vxlan", MTU: 14 }), "Backend.MTU must be"],
    [backend({ Type: "ipip", DirectRouting: 1 }), "Backend.DirectRouting must be true or false"],
    [{ ...backend({ Type: "ipip" }), EnableIPv6: true, IPv6Network: "fd00::/48" }, "ipip carries only IPv4"],
    [
      backend({ Type: "wireguard", PSK: "hunter2" }),
      'Backend.PSK is not 32 bytes in base64; make one with "wg genpsk"',
    ],
    [backend({ Type: "wireguard", Mode: "both" }), 'Backend.Mode is "both"; use separate'],
    [backend({ Type: "wireguard", PersistentKeepaliveInterval: "25s" }), "Backend.PersistentKeepaliveInterval must be"],
  ];
  for (const [config, complaint] of cases) {
    const log = await refusalOf(node, store, { config });
    expect(log).toContain(complaint);
    expect(log).not.toContain("hunter2");
  }
});

test("a kubeconfig that cannot be used is refused without quoting it", async () => {
  const node = await lan.addNode();
  const cluster = { server: `https://${SERVER}` };
  const cases: [Parameters<typeof kubeconfig>[1], string][] = [
    ["users:\n- user:\n    token: hunter2: x\n", "it is not YAML (line 3, column 12)"],
    ["users:\n- user:\n    token: *hunter2\n", "it is not YAML (an alias has no anchor)"],
    ["", "it has no current-context"],
    ["current-context: gone\n", 'it has no context named "gone"'],
    [{ cluster: { ...cluster, "insecure-skip-tls-verify": true } }, "insecure-skip-tls-verify is not supported"],
    [{ cluster, user: { exec: { command: "hunter2" } } }, 'the user\'s "exec" is not supported'],
    [{ cluster, user: { "client-key-data": "hunter2" } }, "client-key-data is not PEM in base64"],
    [{ cluster: { server: `https://me:hunter2@${SERVER}` } }, "it holds a user or a password"],
  ];
  for (const [content, complaint] of cases) {
    const log = await refusalOf(node, kubeconfig(node, content));
    expect(log).toContain(complaint);
    expect(log).not.toContain("hunter2");
  }
});
