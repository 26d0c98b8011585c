import { describe, expect, test } from "vitest";
import { VethInventory } from "../../src/attachments/veths/inventory.ts";
import { listAddressesIn } from "../../src/netlink/route/address.ts";
import { setUp } from "../../src/netlink/route/link-requests.ts";
import { linkByName, listLinks } from "../../src/netlink/route/link.ts";
import * as abi from "../../src/netlink/route/abi.ts";
import { KernelError, NLM_F_DUMP_INTR, NLMSG_DONE, NLMSG_ERROR } from "../../src/netlink/socket.ts";
import * as errno from "../../src/sys/errno.ts";
import { attribute, done, int32, message, scriptedKernel, status } from "./support/scripted-kernel.ts";

function link(sequence: number, name: string, flags = 0, ...more: Buffer[]) {
  const body = Buffer.concat([Buffer.alloc(16), attribute(abi.IFLA_IFNAME, Buffer.from(`${name}\0`)), ...more]);
  return message(abi.RTM_NEWLINK, sequence, body, flags);
}

const withErrno = (number: number) => expect.objectContaining({ errno: number });
const overrun = () => new errno.SystemError("receive", errno.ENOBUFS, "");

describe("refusals", () => {
  test("carry the operation, the errno and the kernel's explanation", () => {
    const { socket } = scriptedKernel(status(1, errno.EINVAL, "mtu less than device minimum"));
    expect(() => socket.change("set the MTU", setUp(1))).toThrow(
      new KernelError("set the MTU", errno.EINVAL, "mtu less than device minimum"),
    );
  });

  test("with a number that is no errno are unknown errors", () => {
    const { socket } = scriptedKernel(status(1, 2 ** 31));
    expect(() => socket.change("add", setUp(1))).toThrow(withErrno(errno.UNKNOWN_ERRNO));
  });

  test("are forgiven only for the expected errno, and only from the kernel", () => {
    const lost = new errno.SystemError("receive", errno.EEXIST, "");
    const { socket } = scriptedKernel(status(1, errno.EEXIST), status(2, errno.EPERM), lost);
    const attempt = () => socket.changeUnless(errno.EEXIST, "add", setUp(1));
    expect(attempt()).toBe(false);
    expect(attempt).toThrow(withErrno(errno.EPERM));
    expect(attempt).toThrow(lost);
  });

  test("do not include an acknowledgement that comes with a warning", () => {
    const { socket } = scriptedKernel(status(1, 0, "this option is deprecated"));
    expect(socket.changeUnless(errno.EEXIST, "add", setUp(1))).toBe(true);
  });

  test("count even after an echo, which the kernel sends before it has finished", () => {
    const replies = [link(1, "veth0"), status(1, errno.EXFULL), link(2, "veth0"), status(2, errno.EXFULL)];
    const { socket } = scriptedKernel(...replies);
    expect(() => socket.change("add", setUp(1))).toThrow(withErrno(errno.EXFULL));
    expect(() => socket.changeWithEcho("add", setUp(1))).toThrow(withErrno(errno.EXFULL));
  });

  test("are not confused with silence", () => {
    expect(() => linkByName(scriptedKernel().socket, "cni0")).toThrow(withErrno(errno.ETIMEDOUT));
    expect(linkByName(scriptedKernel(status(1, errno.ENODEV)).socket, "cni0")).toBeUndefined();
  });
});

describe("stale replies", () => {
  test("to a request whose answer was lost are not taken for the next one's", () => {
    const { socket } = scriptedKernel(overrun(), link(1, "old"), link(2, "new"));
    expect(() => linkByName(socket, "old")).toThrow(withErrno(errno.ENOBUFS));
    expect(linkByName(socket, "new")?.name).toBe("new");
  });

  test("to the rest of a failed batch do not fail the next request", () => {
    const rest = Buffer.concat([status(2, errno.ENOENT), status(3, 0)]);
    const { socket, kernel } = scriptedKernel(status(1, errno.EPERM), rest, status(4, 0));
    expect(() => socket.execute("batch", [setUp(1), setUp(2), setUp(3)], 2)).toThrow(withErrno(errno.EPERM));
    socket.change("next", setUp(1));
    expect(kernel.unread).toEqual([]);
  });
});

describe("a dump", () => {
  const names = ({ links }) => links.map((each) => each.name);

  test("is gathered from several datagrams", () => {
    const { socket } = scriptedKernel(Buffer.concat([link(1, "a"), link(1, "b")]), link(1, "c"), done(1));
    expect(names(listLinks(socket))).toEqual(["a", "b", "c"]);
  });

  test.for([
    ["an entry", [link(1, "a", NLM_F_DUMP_INTR), done(1)]],
    ["its end", [link(1, "a"), done(1, NLM_F_DUMP_INTR)]],
  ] as const)("is read again when %s is marked as interrupted", ([, first]) => {
    const list = listLinks(scriptedKernel(...first, link(2, "b"), done(2)).socket);
    expect([names(list), list.isConsistent]).toEqual([["b"], true]);
  });

  test("that is always interrupted ends, and proves no pod dead", () => {
    const { socket, kernel } = scriptedKernel(...Array.from({ length: 999 }, (_, n) => done(n + 1, NLM_F_DUMP_INTR)));
    expect(new VethInventory(socket, 0).addressesInUse("cni0").isComplete).toBe(false);
    expect(kernel.sent.length).toBeLessThan(999);
  });

  test("that ends in an error, or never ends, is not taken for a short list", () => {
    const failed = message(NLMSG_DONE, 1, int32(-errno.EPERM));
    expect(() => listLinks(scriptedKernel(link(1, "a"), failed).socket)).toThrow(withErrno(errno.EPERM));
    expect(() => listLinks(scriptedKernel(link(1, "a")).socket)).toThrow(withErrno(errno.ETIMEDOUT));
  });

  test("of a pod's addresses is refused when the kernel answers with the host's", () => {
    const address = (...more: Buffer[]) => {
      const header = Buffer.concat([Buffer.of(abi.AF_INET, 24, 0, 0), int32(2)]);
      const body = Buffer.concat([header, attribute(abi.IFA_LOCAL, Buffer.of(10, 1, 0, 2)), ...more]);
      return listAddressesIn(scriptedKernel(message(abi.RTM_NEWADDR, 1, body), done(1)).socket, 7, 2, 4);
    };
    expect(address(attribute(abi.IFA_TARGET_NETNSID, int32(7)))[0].prefix.text).toBe("10.1.0.2/24");
    expect(() => address()).toThrow("another namespace");
  });
});

describe("a malformed reply", () => {
  test("cut at any byte is refused", () => {
    const whole = link(1, "cni0");
    for (let length = 1; length < whole.length; length++) {
      const { socket } = scriptedKernel(whole.subarray(0, length));
      expect(() => linkByName(socket, "cni0"), `${length} bytes`).toThrow(withErrno(errno.EBADMSG));
    }
  });

  test.for<[string, Buffer]>([
    ["a length of zero", Buffer.alloc(16)],
    ["half a header", message(abi.RTM_NEWLINK, 1, Buffer.alloc(8))],
    ["an error with no number", message(NLMSG_ERROR, 1, Buffer.alloc(0))],
    ["an attribute of no length", link(1, "cni0", 0, int32(abi.IFLA_MTU << 16))],
    ["an attribute longer than its message", link(1, "cni0", 0, int32((abi.IFLA_MTU << 16) | 64))],
    ["a number that is too short", link(1, "cni0", 0, attribute(abi.IFLA_MTU, Buffer.of(1)))],
  ])("with %s is refused", ([, reply]) => {
    expect(() => linkByName(scriptedKernel(reply).socket, "cni0")).toThrow(withErrno(errno.EBADMSG));
  });
});

test("a wait looks at its condition again after events were lost, and gives up at the deadline", () => {
  let looks = 0;
  expect(scriptedKernel(overrun(), link(0, "a")).socket.waitUntil(60_000, () => ++looks === 3)).toBe(true);
  expect(scriptedKernel(link(0, "a")).socket.waitUntil(60_000, () => false)).toBe(false);
});
