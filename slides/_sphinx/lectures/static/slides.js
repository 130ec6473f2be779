// On a phone that is held upright, a slide is upright too, so that its text stays large enough.
function slideSize() {
  const inSpeakersView = window !== window.top;
  const isNarrow = window.innerWidth < Math.min(600, window.innerHeight);
  const upright = isNarrow && !inSpeakersView;
  document.body.classList.toggle("upright", upright);
  return upright ? { width: 680, height: 1180 } : { width: 1280, height: 720 };
}
window.addEventListener("resize", () => Reveal.configure(slideSize()));

// reveal.js ignores the keyboard while a slider has the focus. A slider keeps only the keys
// Up and Down, and any other key goes back to the slides.
document.addEventListener(
  "keydown",
  (event) => {
    const movesSlider = ["ArrowUp", "ArrowDown"].includes(event.key);
    if (event.target.type === "range" && !movesSlider) event.target.blur();
  },
  { capture: true },
);
