// On a phone that is held upright, a slide is upright too, so that its text stays large enough.
function slideSize() {
  const inSpeakersView = window !== window.top;
  const { clientWidth, clientHeight } = document.documentElement; // zooming leaves these alone
  const upright = clientWidth < Math.min(600, clientHeight) && !inSpeakersView;
  document.body.classList.toggle("upright", upright);
  return upright ? { width: 680, height: 1180 } : { width: 1280, height: 720 };
}
window.addEventListener("resize", () => Reveal.configure(slideSize()));

// Up and Down move the slide's slider, if it has one. Every other key is for reveal.js, which
// would ignore it while the slider has the focus.
document.addEventListener(
  "keydown",
  (event) => {
    if (event.target.type === "range") event.target.blur();
    const knob = Reveal.getCurrentSlide().querySelector("input[type=range]");
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!knob || !step || Reveal.isOverview()) return;
    knob.valueAsNumber += step;
    knob.dispatchEvent(new Event("input", { bubbles: true }));
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// reveal.js takes any moving finger for a swipe. One that drags a slider, belongs to a pinch or
// pans a magnified slide is none.
let isPinch = false;
const isMagnified = () => visualViewport.scale > 1.05;
document.addEventListener("pointerdown", (event) => (isPinch = !event.isPrimary));
document.addEventListener(
  "pointermove",
  (event) => {
    if (event.target.type === "range" || isPinch || isMagnified()) event.stopPropagation();
  },
  { capture: true },
);
visualViewport.addEventListener("resize", () => {
  document.body.classList.toggle("magnified", isMagnified());
});

// The speaker's window makes itself known by a message. It never loads another lecture's slides,
// so it closes when we leave this one.
let speakersWindow = null;
window.addEventListener("message", (event) => {
  if (event.source?.opener === window) speakersWindow = event.source;
});
window.addEventListener("pagehide", () => speakersWindow?.close());
document.addEventListener("slidechanged", () => {
  if (speakersWindow?.closed === false) {
    speakersWindow.document.getElementById("speaker-controls").scrollTop = 0;
  }
});
