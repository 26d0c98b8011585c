// SHA-512 (FIPS 180-4), which scriptc lacks. It only recomputes the names that upstream gives its rules and
// devices. A bigint would be allocated for each operation, so a 64-bit word is two 32-bit halves, the high one first.

/** The first 64 bits of the fractional parts of the square roots of the first 8 primes. */
const INITIAL_STATE =
  "6a09e667f3bcc908bb67ae8584caa73b3c6ef372fe94f82ba54ff53a5f1d36f1" +
  "510e527fade682d19b05688c2b3e6c1f1f83d9abfb41bd6b5be0cd19137e2179";

/** The first 64 bits of the fractional parts of the cube roots of the first 80 primes. */
const ROUND_CONSTANTS =
  "428a2f98d728ae227137449123ef65cdb5c0fbcfec4d3b2fe9b5dba58189dbbc3956c25bf348b538" +
  "59f111f1b605d019923f82a4af194f9bab1c5ed5da6d8118d807aa98a303024212835b0145706fbe" +
  "243185be4ee4b28c550c7dc3d5ffb4e272be5d74f27b896f80deb1fe3b1696b19bdc06a725c71235" +
  "c19bf174cf692694e49b69c19ef14ad2efbe4786384f25e30fc19dc68b8cd5b5240ca1cc77ac9c65" +
  "2de92c6f592b02754a7484aa6ea6e4835cb0a9dcbd41fbd476f988da831153b5983e5152ee66dfab" +
  "a831c66d2db43210b00327c898fb213fbf597fc7beef0ee4c6e00bf33da88fc2d5a79147930aa725" +
  "06ca6351e003826f142929670a0e6e7027b70a8546d22ffc2e1b21385c26c9264d2c6dfc5ac42aed" +
  "53380d139d95b3df650a73548baf63de766a0abb3c77b2a881c2c92e47edaee692722c851482353b" +
  "a2bfe8a14cf10364a81a664bbc423001c24b8b70d0f89791c76c51a30654be30d192e819d6ef5218" +
  "d69906245565a910f40e35855771202a106aa07032bbd1b819a4c116b8d2d0c81e376c085141ab53" +
  "2748774cdf8eeb9934b0bcb5e19b48a8391c0cb3c5c95a634ed8aa4ae3418acb5b9cca4f7763e373" +
  "682e6ff3d6b2b8a3748f82ee5defb2fc78a5636f43172f6084c87814a1f0ab728cc702081a6439ec" +
  "90befffa23631e28a4506cebde82bde9bef9a3f7b2c67915c67178f2e372532bca273eceea26619c" +
  "d186b8c721c0c207eada7dd6cde0eb1ef57d4f7fee6ed17806f067aa72176fba0a637dc5a2c898a6" +
  "113f9804bef90dae1b710b35131c471b28db77f523047d8432caab7b40c724933c9ebe0a15c9bebc" +
  "431d67c49c100d4c4cc5d4becb3e42b6597f299cfc657e2a5fcb6fab3ad6faec6c44198c4a475817";

const BLOCK_SIZE = 128;
const ROUNDS = 80;
const HALF = 0x100000000;

/* eslint-disable scriptc/no-byte-index -- Each array's size and each loop's bounds are constants of this file. */

function halvesOf(bytes: Buffer): Uint32Array {
  const halves = new Uint32Array(bytes.length / 4);
  for (let i = 0; i < halves.length; i++) {
    const upper = ((bytes[i * 4] ?? 0) << 8) | (bytes[i * 4 + 1] ?? 0);
    halves[i] = (upper << 16) | ((bytes[i * 4 + 2] ?? 0) << 8) | (bytes[i * 4 + 3] ?? 0);
  }
  return halves;
}

/** Returns one half of a word rotated right by fewer than 32 bits. For 32 more, swap `half` and `other`. */
function rotate(half: number, other: number, bits: number): number {
  return (half >>> bits) | (other << (32 - bits));
}

function bigSigma0(half: number, other: number): number {
  return (rotate(half, other, 28) ^ rotate(other, half, 2) ^ rotate(other, half, 7)) >>> 0;
}

function bigSigma1(half: number, other: number): number {
  return (rotate(half, other, 14) ^ rotate(half, other, 18) ^ rotate(other, half, 9)) >>> 0;
}

/** Computes one half of σ0. Its last term is a shift: `above` holds the bits that move in, or 0 for the high half. */
function smallSigma0(half: number, other: number, above: number): number {
  return (rotate(half, other, 1) ^ rotate(half, other, 8) ^ rotate(half, above, 7)) >>> 0;
}

function smallSigma1(half: number, other: number, above: number): number {
  return (rotate(half, other, 19) ^ rotate(other, half, 29) ^ rotate(half, above, 6)) >>> 0;
}

function choice(e: number, f: number, g: number): number {
  return (g ^ (e & (f ^ g))) >>> 0;
}

function majority(a: number, b: number, c: number): number {
  return ((a & b) | (c & (a | b))) >>> 0;
}

/** Returns the carry from an unsigned sum of low halves into the sum of the high halves. */
function carry(lowSum: number): number {
  return (lowSum / HALF) | 0;
}

function schedule(block: Buffer): Uint32Array {
  const w = new Uint32Array(ROUNDS * 2);
  w.set(halvesOf(block));
  for (let i = BLOCK_SIZE / 4; i < ROUNDS * 2; i += 2) {
    const farHigh = w[i - 30] ?? 0;
    const farLow = w[i - 29] ?? 0;
    const nearHigh = w[i - 4] ?? 0;
    const nearLow = w[i - 3] ?? 0;
    const highSigmas = smallSigma0(farHigh, farLow, 0) + smallSigma1(nearHigh, nearLow, 0);
    const lowSigmas = smallSigma0(farLow, farHigh, farHigh) + smallSigma1(nearLow, nearHigh, nearHigh);
    const low = lowSigmas + (w[i - 31] ?? 0) + (w[i - 13] ?? 0);
    w[i] = highSigmas + (w[i - 32] ?? 0) + (w[i - 14] ?? 0) + carry(low);
    w[i + 1] = low;
  }
  return w;
}

function compress(state: Uint32Array, block: Buffer, k: Uint32Array): void {
  const w = schedule(block);
  // The variables a to h are a window on this array. Each round moves it one word down, instead of moving them all up.
  const v = new Uint32Array(ROUNDS * 2 + state.length);
  v.set(state, ROUNDS * 2);
  for (let i = 0; i < ROUNDS * 2; i += 2) {
    const a = ROUNDS * 2 - i;
    const e = a + 8;
    const aHigh = v[a] ?? 0;
    const aLow = v[a + 1] ?? 0;
    const eHigh = v[e] ?? 0;
    const eLow = v[e + 1] ?? 0;
    const highMix = bigSigma1(eHigh, eLow) + choice(eHigh, v[e + 2] ?? 0, v[e + 4] ?? 0);
    const lowMix = bigSigma1(eLow, eHigh) + choice(eLow, v[e + 3] ?? 0, v[e + 5] ?? 0);
    const highT1 = highMix + (v[e + 6] ?? 0) + (k[i] ?? 0) + (w[i] ?? 0);
    const lowT1 = lowMix + (v[e + 7] ?? 0) + (k[i + 1] ?? 0) + (w[i + 1] ?? 0);
    const newELow = lowT1 + (v[e - 1] ?? 0);
    v[e - 2] = highT1 + (v[e - 2] ?? 0) + carry(newELow);
    v[e - 1] = newELow;
    const newALow = lowT1 + bigSigma0(aLow, aHigh) + majority(aLow, v[a + 3] ?? 0, v[a + 5] ?? 0);
    v[a - 2] = highT1 + bigSigma0(aHigh, aLow) + majority(aHigh, v[a + 2] ?? 0, v[a + 4] ?? 0) + carry(newALow);
    v[a - 1] = newALow;
  }
  for (let i = 0; i < state.length; i += 2) {
    const low = (state[i + 1] ?? 0) + (v[i + 1] ?? 0);
    state[i] = (state[i] ?? 0) + (v[i] ?? 0) + carry(low);
    state[i + 1] = low;
  }
}

export function sha512Hex(text: string): string {
  const message = Buffer.from(text);
  const padded = Buffer.alloc(Math.ceil((message.length + 17) / BLOCK_SIZE) * BLOCK_SIZE);
  message.copy(padded);
  padded.writeUInt8(0x80, message.length);
  padded.writeUInt32BE(message.length * 8, padded.length - 4);

  const state = halvesOf(Buffer.from(INITIAL_STATE, "hex"));
  const constants = halvesOf(Buffer.from(ROUND_CONSTANTS, "hex"));
  for (let offset = 0; offset < padded.length; offset += BLOCK_SIZE) {
    compress(state, padded.subarray(offset, offset + BLOCK_SIZE), constants);
  }
  const digest = Buffer.alloc(state.length * 4);
  for (let i = 0; i < state.length; i++) digest.writeUInt32BE(state[i] ?? 0, i * 4);
  return digest.toString("hex");
}
