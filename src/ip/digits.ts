// Strict parsers of numbers, which return -1 for bad input. Number() and parseInt() accept signs, spaces, exponents and
// trailing rubbish.

export function hexDigit(charCode: number): number {
  if (charCode >= 0x30 && charCode <= 0x39) return charCode - 0x30;
  const lower = charCode | 0x20;
  return lower >= 0x61 && lower <= 0x66 ? lower - 0x61 + 10 : -1;
}

function parseDigits(text: string, base: number, maxDigits: number): number {
  if (text.length === 0 || text.length > maxDigits) return -1;
  let value = 0;
  for (let i = 0; i < text.length; i++) {
    const digit = hexDigit(text.charCodeAt(i));
    if (digit < 0 || digit >= base) return -1;
    value = value * base + digit;
  }
  return value;
}

export function parseDecimal(text: string): number {
  return parseDigits(text, 10, 15);
}

export function parseHex(text: string): number {
  return parseDigits(text, 16, 4);
}

export function formatHex(value: number): string {
  const digit = "0123456789abcdef".charAt(value % 16);
  return value < 16 ? digit : `${formatHex(Math.floor(value / 16))}${digit}`;
}

export const UINT32_MAX = 0xffffffff;
