const HALF = 512 * 1024;

/** The child's stderr and any noise on its stdout: whole up to 1 MiB, beyond that the head and the tail. */
export class Diagnostics {
  #buffer = Buffer.alloc(0);
  #written = 0;

  /** Adds bytes. The second half of the buffer is a ring, so memory is bounded however they are cut. */
  append(data: Buffer | string): void {
    const chunk = typeof data === "string" ? Buffer.from(data) : data;
    if (this.#written === 0) this.#buffer = Buffer.allocUnsafe(2 * HALF);
    for (let offset = 0; offset < chunk.length; ) {
      const copied = chunk.copy(this.#buffer, this.#position(), offset);
      offset += copied;
      this.#written += copied;
    }
  }

  /** Everything that is kept, as text. */
  readonly read = (): string => {
    const omitted = this.#written - 2 * HALF;
    if (omitted <= 0) return this.#buffer.toString("utf8", 0, this.#written);
    const wrapsAt = this.#position();
    const tail = Buffer.concat([this.#buffer.subarray(wrapsAt), this.#buffer.subarray(HALF, wrapsAt)]);
    return `${this.#buffer.toString("utf8", 0, HALF)}\n[… ${omitted} bytes omitted …]\n${tail}`;
  };

  #position(): number {
    return this.#written < HALF ? this.#written : HALF + (this.#written % HALF);
  }
}
