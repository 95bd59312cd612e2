// The engine's worker, as async calls. An error's `isFault` says that this worker is of no more use.

export class Engine {
  #worker = new Worker("worker.js", { type: "module" });

  constructor(onProgress) {
    this.#worker.onmessage = ({ data }) => onProgress(data.progress);
  }

  // Calls one of the handlers in `worker.js`. Wait for each call before making the next.
  ask(name, ...values) {
    const { port1, port2 } = new MessageChannel();
    this.#worker.postMessage({ name, values }, [port2]);
    return new Promise((resolve, reject) => {
      const fail = ({ message, isFault }) => reject(Object.assign(new Error(message), { isFault }));
      this.#worker.onerror = ({ message }) => fail({ message: message ?? "its script did not load", isFault: true });
      port1.onmessage = ({ data }) => ("error" in data ? fail(data.error) : resolve(data.result));
    }).finally(() => port1.close());
  }

  stop() {
    this.#worker.terminate();
  }
}
