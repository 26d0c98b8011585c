// The kernel's side of a netlink socket, played from a script. It builds its messages without our codec.
import { Netlink } from "../../../src/netlink/socket.ts";
import { Transport } from "../../../src/netlink/transport.ts";

const padded = (bytes: Buffer) => Buffer.concat([bytes, Buffer.alloc(-bytes.length & 3)]);

export function int32(value: number) {
  return Buffer.from(Int32Array.of(value).buffer);
}

export function attribute(type: number, payload: Buffer) {
  return padded(Buffer.concat([int32((type << 16) | (4 + payload.length)), payload]));
}

export function message(type: number, sequence: number, body: Buffer, flags = 0) {
  return padded(Buffer.concat([int32(16 + body.length), int32((flags << 16) | type), int32(sequence), int32(0), body]));
}

export function done(sequence: number, flags = 0) {
  return message(3, sequence, int32(0), flags);
}

/** An NLMSG_ERROR, which repeats the request. With errno 0 it is an acknowledgement. */
export function status(sequence: number, errno: number, explanation = "") {
  const request = message(16, sequence, Buffer.alloc(20, 0xee));
  const extension = explanation === "" ? [] : [attribute(2, int32(16)), attribute(1, Buffer.from(`${explanation}\0`))];
  return message(2, sequence, Buffer.concat([int32(-errno), request, ...extension]), explanation === "" ? 0 : 0x200);
}

class ScriptedTransport extends Transport {
  readonly sent: Buffer[] = [];
  readonly unread: (Buffer | Error)[];

  constructor(replies: (Buffer | Error)[]) {
    super();
    this.unread = replies;
  }

  enable() {
    return true;
  }

  subscribe() {}

  close() {}

  send(datagram: Buffer) {
    this.sent.push(datagram);
  }

  /** Past the end of the script, the deadline has come. */
  receive() {
    const reply = this.unread.shift();
    if (reply instanceof Error) throw reply;
    return reply;
  }
}

/** Each reply is one datagram, or a failure to receive. Requests are numbered from 1. */
export function scriptedKernel(...replies: (Buffer | Error)[]) {
  const kernel = new ScriptedTransport(replies);
  return { kernel, socket: new Netlink(kernel) };
}
