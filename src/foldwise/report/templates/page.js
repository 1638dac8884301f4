"use strict";
// The page is whole without this script, which only chooses among what is already there.

function switchModels(switcher) {
  const pictures = switcher.querySelector(".pictures");
  const buttons = [...switcher.querySelectorAll("button")];
  const show = (choice) => {
    pictures.classList.toggle("single", choice !== "all");
    [...pictures.children].forEach((picture, position) => {
      picture.classList.toggle("away", choice !== "all" && choice !== String(position));
    });
    buttons.forEach((button) => button.setAttribute("aria-pressed", button.dataset.show === choice));
  };
  if (!buttons.length) return;
  buttons.forEach((button) => button.addEventListener("click", () => show(button.dataset.show)));
  switcher.querySelector(".switch").hidden = false;
  show("0");
}

function slideThreshold(decider) {
  const steps = JSON.parse(decider.dataset.steps);
  const slider = decider.querySelector("input");
  const reset = decider.querySelector("#reset");
  const show = () => {
    const step = steps[slider.value];
    decider.querySelectorAll("[data-figure]").forEach((cell) => (cell.textContent = step[cell.dataset.figure]));
    document.querySelectorAll(".spot").forEach((spot, position) => spot.setAttribute("d", step.positions[position]));
    slider.setAttribute("aria-valuetext", step.threshold);
    reset.hidden = slider.value === slider.defaultValue;
  };
  const restore = () => {
    slider.value = slider.defaultValue;
    show();
  };
  slider.addEventListener("input", show);
  reset.addEventListener("click", restore);
  addEventListener("beforeprint", restore); // paper shows the rule in use, and a table of others
  slider.hidden = false;
  show();
}

document.querySelectorAll("#switcher").forEach(switchModels);
document.querySelectorAll("#decider").forEach(slideThreshold);

// In a notebook's frame, a link to a section would lead to the notebook's own address.
if (location.href === "about:srcdoc") {
  document.querySelectorAll("a[href^='#']").forEach((link) =>
    link.addEventListener("click", (event) => {
      event.preventDefault();
      scrollBy(0, document.querySelector(link.getAttribute("href")).getBoundingClientRect().top);
    }),
  );
}

// Paper cannot unfold.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
