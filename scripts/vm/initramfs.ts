// The guest's first file system: busybox, the modules that reach the machine's files, and a script that runs one command.
import { copyFileSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { toolPath } from "../tools/index.ts";
import { run } from "../tools/run.ts";

const BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/** The name under which qemu offers the machine's root directory. */
export const MOUNT_TAG = "machine";

// The guest's root is the machine's, with its writes kept in memory. It has to be a real root and not a chroot, in
// which no user namespace can be made.
function initScript(modules: string): string {
  return `#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
modprobe -a ${BOOT_MODULES.join(" ")}
mkdir /lower /memory /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 ${MOUNT_TAG} /lower
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/lower,upperdir=/memory/upper,workdir=/memory/work overlay /guest
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs devtmpfs /guest/dev
mount -t tmpfs tmpfs /guest/run
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin; ln -s fd/1 /guest/dev/stdout; ln -s fd/2 /guest/dev/stderr
mkdir -p /guest/dev/shm /guest/.boot /guest/usr/lib/modules/${basename(modules)}
mount -o bind '/lower${modules}' /guest/usr/lib/modules/${basename(modules)}
cp /bin/busybox /command /guest/.boot
ln -s busybox /guest/.boot/modprobe
echo /.boot/modprobe >/guest/proc/sys/kernel/modprobe
exec switch_root /guest /bin/sh -c 'sh /.boot/command; echo $? >/dev/ttyS1; /.boot/busybox poweroff -f'
`;
}

/** The files of the boot modules and of all that they depend on, relative to `modules`. */
function bootModuleFiles(modules: string): string[] {
  return readFileSync(join(modules, "modules.dep"), "utf8")
    .split("\n")
    .map((line) => line.split(/:? /).map((file) => file.replace(/:$/, "")))
    .filter(([file = ""]) => BOOT_MODULES.includes(basename(file, ".ko")))
    .flat();
}

/** Builds the archive in `dir` and returns its path. The command's exit status goes to the second serial port. */
export function buildInitramfs(dir: string, modules: string, command: string): string {
  const root = join(dir, "initramfs");
  const copy = (from: string, to: string): void => {
    mkdirSync(dirname(join(root, to)), { recursive: true });
    copyFileSync(from, join(root, to));
  };
  copy(realpathSync(toolPath("busybox")), "bin/busybox");
  for (const file of ["modules.dep", ...bootModuleFiles(modules)]) {
    copy(join(modules, file), join("lib/modules", basename(modules), file));
  }
  writeFileSync(join(root, "init"), initScript(modules), { mode: 0o755 });
  writeFileSync(join(root, "command"), command);
  run("sh", ["-c", "busybox find . | busybox cpio -o -H newc >../initramfs.cpio"], { cwd: root });
  return join(dir, "initramfs.cpio");
}
