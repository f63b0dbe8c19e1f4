// The switch between light and dark.
"use strict";

{
  const root = document.documentElement;
  const button = document.getElementById("theme");
  // Storage can be switched off, and then the choice lasts for this page.
  const attempt = (work) => {
    try { return work(); } catch { return null; }
  };
  root.dataset.theme = attempt(() => localStorage.getItem("harness-theme")) ?? "";
  button.hidden = false;
  button.addEventListener("click", () => {
    const now = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    root.dataset.theme = now === "dark" ? "light" : "dark";
    attempt(() => localStorage.setItem("harness-theme", root.dataset.theme));
  });
}
