/** A promise that the test resolves when it chooses. */
export function gate() {
  let open: (value?: unknown) => void;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { opened, open };
}
