// One buffer that libc calls share.

/** The size lets `open` in libc.native.ts pass its flags as a length. */
const SCRATCH_SIZE = 0x81000;

/**
 * Holds what one libc call reads or writes. The next call may overwrite it, so copy out what you keep. At this size
 * malloc maps fresh pages, and only those that are written cost memory.
 */
export const scratch = Buffer.alloc(SCRATCH_SIZE);
