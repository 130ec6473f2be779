// A slider of slides/drawn/ shows the frame that its knob is at.
function showFrames() {
  for (const knob of document.querySelectorAll(".slide-figure input")) {
    const frames = knob.closest(".slide-figure").querySelectorAll(".frame");
    frames.forEach((frame, i) => (frame.hidden = i !== knob.valueAsNumber));
  }
}
document.addEventListener("input", showFrames);
// After Back, a browser may restore or reset the knob, and do so just after `pageshow`.
window.addEventListener("pageshow", () => setTimeout(showFrames));
