// The machines that the tests can run on.
import { join } from "node:path";
import type { Tool } from "../tools/catalogue.ts";
import { toolHome } from "../tools/paths.ts";
import { ARM64_NODE, arm64Kernel, arm64System, debianKernel, oldKernel, qemuArm, qemuX86 } from "../tools/vm.tools.ts";

export interface Guest {
  readonly qemu: Tool;
  readonly qemuOptions: readonly string[];
  readonly kernel: Tool;
  readonly console: string;
  /** The directory that the guest has as its root. It is "/" where the guest can run this machine's programs. */
  readonly root: string;
  /** Node's path in the guest. */
  readonly node: string;
}

const firmware = (name: string): string[] => ["-L", join(toolHome(qemuX86.name), "usr/share", name)];

const amd64 = {
  qemu: qemuX86,
  qemuOptions: ["-cpu", "Nehalem", ...firmware("qemu"), ...firmware("seabios")],
  console: "ttyS0",
  root: "/",
  node: process.execPath,
};

export const GUESTS = {
  "6.1": { ...amd64, kernel: debianKernel },
  "5.10": { ...amd64, kernel: oldKernel },
  arm64: {
    qemu: qemuArm,
    qemuOptions: ["-machine", "virt", "-cpu", "cortex-a72"],
    kernel: arm64Kernel,
    console: "ttyAMA0",
    root: toolHome(arm64System.name),
    node: ARM64_NODE,
  },
} satisfies Record<string, Guest>;
