/** Large enough that `open` in libc.native.ts can pass its flags as a length. */
const SCRATCH_SIZE = 0x81000;

/**
 * Room for what one libc call reads or writes. The next call may overwrite it, so copy out what you keep. At this size
 * malloc maps fresh pages, and only those that are written cost memory.
 */
export const scratch = Buffer.alloc(SCRATCH_SIZE);
