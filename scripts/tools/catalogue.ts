// Which programs each task needs, and where each comes from. Files named *.tools.ts beside this one add to its groups.
import { copyFileSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { dependenciesMatching, unpackPackages, unpackSource, withMissingDependencies } from "./apt.ts";
import { firewalld, ufw } from "./firewall-managers.ts";
import { expose, link, multiarch } from "./launcher.ts";
import { findOnSystem, newerPluginDir, toolsBin, upstreamPluginDir } from "./paths.ts";
import { run } from "./run.ts";

export interface Tool {
  readonly name: string;
  /** What it is made from. A change here fetches it again. */
  readonly packages: readonly string[];
  readonly programs: readonly string[];
  /** Whether the system's own copy will do. */
  readonly onSystem: () => boolean;
  /** Fills the empty directory `home`, and puts the programs in `toolsBin`. */
  readonly fetch: (home: string) => void;
}

/** A tool comes from conda-forge alone, and there is nothing to fetch it with. */
export class NoMicromambaError extends Error {}

export const never = (): boolean => false;
const allOnSystem = (programs: readonly string[]): boolean => programs.every((name) => findOnSystem(name));

export function debian(packages: [string, ...string[]], programs: readonly string[]): Tool {
  return {
    name: packages[0],
    packages,
    programs,
    onSystem: () => allOnSystem(programs),
    fetch(home) {
      unpackPackages(withMissingDependencies(packages), home);
      for (const program of programs) expose(program, home, program);
    },
  };
}

export function condaForge(name: string, version: string, programs: readonly string[]): Tool {
  const packages = [`${name}=${version}`];
  return {
    name,
    packages,
    programs,
    onSystem: () => !findOnSystem("micromamba") && allOnSystem(programs),
    fetch(home) {
      if (!findOnSystem("micromamba")) {
        throw new NoMicromambaError(
          `Debian has no ${name} ${version}. Put micromamba on PATH to have it fetched from conda-forge, ` +
            `or put your own ${programs.join(" and ")} there`,
        );
      }
      const options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", home];
      rmSync(home, { recursive: true }); // micromamba refuses a directory that it did not make
      run("micromamba", ["create", ...options, ...packages]);
      for (const program of programs) link(join(home, "bin", program), join(toolsBin, program));
    },
  };
}

const iproute = debian(["iproute2"], ["ip", "bridge", "tc", "ss"]);
const ping = debian(["iputils-ping"], ["ping"]);
const ipset = debian(["ipset"], ["ipset"]);
const ipvsadm = debian(["ipvsadm"], ["ipvsadm"]);
const conntrack = debian(["conntrack"], ["conntrack"]);
const socat = debian(["socat"], ["socat"]); // for SCTP, which Node lacks
const strace = debian(["strace"], ["strace"]);
const xz = debian(["xz-utils"], ["xz"]); // for tar, to unpack the source of cnitool
const iperf = debian(["iperf3"], ["iperf3"]);
const qemuUser = debian(["qemu-user-static"], ["qemu-aarch64-static", "qemu-x86_64-static"]);
const wireguard = debian(["wireguard-tools"], ["wg"]);
const openssl = debian(["openssl"], ["openssl"]); // for the certificates of the daemon's tests
const prometheus = debian(["prometheus"], ["prometheus", "promtool"]);
const mandoc = debian(["mandoc"], ["mandoc"]);
const systemd = debian(["systemd"], ["systemd-analyze"]);
const zsh = debian(["zsh", "zsh-common"], ["zsh"]);

// Always Debian's own: the system's busybox may be linked dynamically, and its runtimes may be of any version.
const busybox: Tool = { ...debian(["busybox-static"], ["busybox"]), onSystem: never };
const runc: Tool = { ...debian(["runc"], ["runc"]), onSystem: never };
const containerd: Tool = {
  ...debian(["containerd"], ["containerd", "containerd-shim-runc-v2", "ctr"]),
  onSystem: never,
};
const podman: Tool = { ...debian(["podman", "conmon"], ["podman", "conmon"]), onSystem: never };

const iptablesPrograms = ["iptables", "ip6tables"].flatMap((family) =>
  ["", "-nft", "-legacy"].flatMap((variant) => ["", "-save", "-restore"].map((verb) => family + variant + verb)),
);

const iptables: Tool = {
  ...debian(["iptables"], iptablesPrograms),
  fetch(home) {
    unpackPackages(withMissingDependencies(["iptables"]), home);
    const env = { XTABLES_LIBDIR: join(home, "usr/lib", multiarch, "xtables") };
    // The plain names are alternatives, which only an installation sets up. Debian's default is nft.
    for (const name of iptablesPrograms) expose(name, home, name.replace(/tables(?!-nft|-legacy)/, "tables-nft"), env);
  },
};

/** nft lists the rules of iptables-nft only if it finds the extensions that come with iptables. */
function nftUnder(name: string, home: string): void {
  expose(name, home, "nft", { XTABLES_LIBDIR: join(home, "usr/lib", multiarch, "xtables") });
}

const nftables: Tool = {
  ...debian(["nftables", "iptables"], ["nft"]),
  fetch(home) {
    unpackPackages(withMissingDependencies(["nftables", "iptables"]), home);
    nftUnder("nft", home);
  },
};

/** Debian 11's nft, the oldest that must be able to save and load a ruleset with our rules in it. */
const oldNftPackages = "nftables libnftables1 libnftnl11 libxtables12 libjansson4 libedit2 libmnl0 iptables".split(" ");
const oldNftables: Tool = {
  name: "nftables-bullseye",
  packages: oldNftPackages,
  programs: ["nft-0.9.8"],
  onSystem: never,
  fetch(home) {
    unpackPackages(oldNftPackages, home, "bullseye");
    nftUnder("nft-0.9.8", home);
  },
};

const upstreamPlugins: Tool = {
  ...debian(["containernetworking-plugins"], []),
  onSystem: never,
  fetch(home) {
    unpackPackages(["containernetworking-plugins"], home);
    link(join(home, "usr/lib/cni"), upstreamPluginDir);
  },
};

/** Unstable's version cannot be pinned, so no test may need these. */
const newerPlugins: Tool = {
  ...upstreamPlugins,
  name: "containernetworking-plugins-unstable",
  fetch(home) {
    unpackPackages(upstreamPlugins.packages, home, "sid");
    link(join(home, "usr/lib/cni"), newerPluginDir);
  },
};

/** Debian ships cnitool only as source. It builds in seconds, with a Go that is thrown away afterwards. */
const cnitool: Tool = {
  ...debian(["golang-github-appc-cni"], ["cnitool"]),
  onSystem: never,
  fetch(home) {
    const build = join(home, "build");
    const module = join(build, "gopath/src/github.com/containernetworking/cni");
    unpackSource("golang-github-appc-cni", module);
    unpackPackages(dependenciesMatching(["golang-go"], /^golang-/), build);
    run(join(build, "usr/bin/go"), ["build", "-buildvcs=false", "-o", join(home, "bin/cnitool")], {
      cwd: join(module, "cnitool"),
      env: {
        GOROOT: join(build, "usr/lib/go"),
        GOPATH: join(build, "gopath"),
        GOCACHE: join(build, "cache"),
        GOENV: "off",
        GOFLAGS: "",
        GO111MODULE: "off",
        CGO_ENABLED: "0",
      },
    });
    rmSync(build, { recursive: true });
    expose("cnitool", home, "cnitool");
  },
};

/** `scriptc --sanitize` runs `clang`, and needs it to be version 19 with its sanitizer runtime. */
const clangPackages: [string, ...string[]] = ["clang-19", "libclang-common-19-dev", "libclang-rt-19-dev"];
const clang: Tool = {
  ...debian(clangPackages, ["clang"]),
  onSystem: never,
  fetch(home) {
    const installed = findOnSystem("clang-19");
    if (installed !== undefined && existsSync("/usr/lib/llvm-19/lib/clang/19/lib/linux")) {
      link(installed, join(toolsBin, "clang"));
      return;
    }
    unpackPackages(withMissingDependencies(clangPackages), home);
    expose("clang", home, "clang-19");
  },
};

export const MUSL_VERSION = "1.2.3-1";
export const WASI_LIBC_VERSION = "0.0~git20220510.9886d3d-2";

/** The plugin's C library on amd64. It is Debian 12's on any release of Debian, so that all builds link the same code. */
export const musl: Tool = {
  name: "musl",
  packages: [`musl-dev=${MUSL_VERSION}`, `musl=${MUSL_VERSION}`],
  programs: [],
  onSystem: never,
  fetch: (home) => unpackPackages(musl.packages, home, "bookworm"),
};

/** Doug Lea's malloc, which Debian has as a part of the source of wasi-libc. */
export const dlmalloc: Tool = {
  name: "dlmalloc",
  packages: [`wasi-libc=${WASI_LIBC_VERSION}`],
  programs: [],
  onSystem: never,
  fetch(home) {
    const source = join(home, "wasi-libc");
    unpackSource(`wasi-libc=${WASI_LIBC_VERSION}`, source, "bookworm");
    copyFileSync(join(source, "dlmalloc/src/malloc.c"), join(home, "malloc.c"));
    rmSync(source, { recursive: true });
  },
};

const kubernetesVersion = "1.34.3";
const kubectl = condaForge("kubernetes-client", kubernetesVersion, ["kubectl"]);
const kubeNode = condaForge("kubernetes-node", kubernetesVersion, ["kubelet", "kube-proxy"]);
const controlPlane = condaForge("kubernetes-server", kubernetesVersion, [
  "kube-apiserver",
  "kube-scheduler",
  "kube-controller-manager",
]);
const etcd = condaForge("etcd", "3.4", ["etcd", "etcdctl"]);
const helm = condaForge("kubernetes-helm", "4.2", ["helm"]);
const zig = condaForge("zig", "0.15", ["zig"]);
const actionlint = condaForge("actionlint", "1.7", ["actionlint"]);

const network = [iproute, ping, nftables, iptables, upstreamPlugins, xz, cnitool, busybox];
const quick = [...network, strace];
const kernelClients = [wireguard, ipset, ipvsadm, conntrack, socat];
const sanitize = [clang];
const release = [qemuUser, zig, kubectl, xz, dlmalloc];
const runtimes = [runc, containerd, podman];
const stores = [etcd, controlPlane, openssl];
const firewalls = [oldNftables, ufw, firewalld, kubeNode];

export const groups = {
  musl: [xz, musl, dlmalloc],
  demo: [iproute, ping],
  quick,
  test: [...quick, ...firewalls, ...kernelClients, ...runtimes, ...stores, ...sanitize, actionlint, prometheus],
  packaging: [...release, helm, mandoc, zsh, systemd],
  bench: [...network, strace, iperf],
  daemon: [iproute, ping, strace, iptables, ...stores, ...sanitize],
  "bench-daemon": [iproute, strace, iptables, etcd, controlPlane],
  "newer-plugins": [newerPlugins],
  cluster: [...network, runc, containerd, etcd, kubectl, kubeNode, controlPlane, helm],
  vm: [...network, ...kernelClients, kubeNode],
  // vm.tools.ts fills these.
  "vm-6.1": [],
  "vm-5.10": [],
  "vm-arm64": [],
  release,
  sanitize,
} satisfies Record<string, readonly Tool[]>;

export type Group = keyof typeof groups;

/** What a *.tools.ts file exports under the name `additions`. */
export type Additions = Partial<Record<Group, readonly Tool[]>>;
