// The camera, as a source of scenes.
import { photoScene } from "./scene.js";

const REASONS = {
  NotAllowedError: "this page was not allowed to use it",
  NotFoundError: "none was found",
  NotReadableError: "another program may be using it",
};

export class Camera {
  #video;
  #stream = null;
  #isStopped = false;
  // Ends the wait for a frame.
  #wake = () => {};

  constructor(video) {
    this.#video = video;
  }

  // Settles only if the camera fails, at the start or later, and then gives the reason.
  async run() {
    if (!navigator.mediaDevices) return "browsers offer it only at an https or localhost address";
    try {
      this.#stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", width: 640 } });
      // The visitor may have moved on while the browser asked for permission.
      if (this.#isStopped) return this.stop();
      const [track] = this.#stream.getTracks();
      const ended = new Promise((resolve) => track.addEventListener("ended", resolve));
      this.#video.srcObject = this.#stream;
      await this.#video.play();
      await ended;
      return "it was disconnected";
    } catch (error) {
      return REASONS[error.name] ?? error.message;
    }
  }

  // The scene of the next frame, or null if `interrupt` comes first.
  async next() {
    const video = this.#video;
    let request;
    const hasFrame = await new Promise((resolve) => {
      this.#wake = () => resolve(false);
      request = video.requestVideoFrameCallback(() => resolve(true));
    });
    video.cancelVideoFrameCallback(request);
    return hasFrame ? photoScene(video, video.videoWidth, video.videoHeight, "Camera") : null;
  }

  interrupt() {
    this.#wake();
  }

  stop() {
    this.#isStopped = true;
    this.#stream?.getTracks().forEach((track) => track.stop());
    if (this.#video.srcObject === this.#stream) this.#video.srcObject = null;
    this.interrupt();
  }
}
