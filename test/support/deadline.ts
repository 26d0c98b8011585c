/** Settles as `work` does, or rejects once that has taken `limitMs`. The work is not stopped: closing its node does that. */
export async function within<T>(limitMs: number, what: string, work: Promise<T>): Promise<T> {
  const { promise: overdue, reject } = Promise.withResolvers<never>();
  using _timer = setTimeout(() => reject(new Error(`${what} has not ended in ${limitMs / 1000} s`)), limitMs);
  return await Promise.race([work, overdue]);
}
