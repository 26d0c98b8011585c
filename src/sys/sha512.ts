// SHA-512 (FIPS 180-4), which scriptc lacks. It only recomputes the names that upstream gives its rules.

/** The first 64 bits of the fractional parts of the square roots of the first 8 primes. */
const INITIAL_STATE =
  "6a09e667f3bcc908bb67ae8584caa73b3c6ef372fe94f82ba54ff53a5f1d36f1" +
  "510e527fade682d19b05688c2b3e6c1f1f83d9abfb41bd6b5be0cd19137e2179";

/** Likewise of the cube roots of the first 80. */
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

function wrap(value: bigint): bigint {
  return value & 0xffffffffffffffffn;
}

function rotate(value: bigint, bits: bigint): bigint {
  return wrap((value >> bits) | (value << (64n - bits)));
}

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

function schedule(block: Buffer): DataView {
  const bytes = Buffer.alloc(ROUNDS * 8);
  block.copy(bytes);
  const words = viewOf(bytes);
  for (let t = 16; t < ROUNDS; t++) {
    const far = words.getBigUint64((t - 15) * 8);
    const near = words.getBigUint64((t - 2) * 8);
    const sigma0 = rotate(far, 1n) ^ rotate(far, 8n) ^ (far >> 7n);
    const sigma1 = rotate(near, 19n) ^ rotate(near, 61n) ^ (near >> 6n);
    words.setBigUint64(
      t * 8,
      wrap(words.getBigUint64((t - 16) * 8) + sigma0 + words.getBigUint64((t - 7) * 8) + sigma1),
    );
  }
  return words;
}

function compress(state: Buffer, block: Buffer, constants: DataView): void {
  const words = schedule(block);
  const working = Buffer.from(state);
  const view = viewOf(working);
  const variable = (position: number): bigint => view.getBigUint64(position * 8);
  for (let t = 0; t < ROUNDS; t++) {
    const a = variable(0);
    const e = variable(4);
    const choice = variable(6) ^ (e & (variable(5) ^ variable(6)));
    const majority = (a & variable(1)) | (variable(2) & (a | variable(1)));
    const sum1 = rotate(e, 14n) ^ rotate(e, 18n) ^ rotate(e, 41n);
    const sum0 = rotate(a, 28n) ^ rotate(a, 34n) ^ rotate(a, 39n);
    const t1 = variable(7) + sum1 + choice + constants.getBigUint64(t * 8) + words.getBigUint64(t * 8);
    working.copy(working, 8, 0, 56);
    view.setBigUint64(32, wrap(variable(4) + t1));
    view.setBigUint64(0, wrap(t1 + sum0 + majority));
  }
  const total = viewOf(state);
  for (let i = 0; i < 8; i++) total.setBigUint64(i * 8, wrap(total.getBigUint64(i * 8) + variable(i)));
}

export function sha512Hex(text: string): string {
  const message = Buffer.from(text);
  const padded = Buffer.alloc(Math.ceil((message.length + 17) / BLOCK_SIZE) * BLOCK_SIZE);
  message.copy(padded);
  padded.writeUInt8(0x80, message.length);
  padded.writeUInt32BE(message.length * 8, padded.length - 4);

  const state = Buffer.from(INITIAL_STATE, "hex");
  const constants = viewOf(Buffer.from(ROUND_CONSTANTS, "hex"));
  for (let offset = 0; offset < padded.length; offset += BLOCK_SIZE) {
    compress(state, padded.subarray(offset, offset + BLOCK_SIZE), constants);
  }
  return state.toString("hex");
}
