// Light or dark: the system's choice, until the button overrides it.

const root = document.documentElement;
const button = document.querySelector("#theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const systemTheme = () => (systemIsDark.matches ? "dark" : "light");

function apply() {
  root.dataset.theme = localStorage.getItem("theme") ?? systemTheme();
  button.setAttribute("aria-pressed", root.dataset.theme === "dark");
}

button.addEventListener("click", () => {
  const wanted = root.dataset.theme === "dark" ? "light" : "dark";
  // Going back to what the system has is how one follows the system again.
  if (wanted === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", wanted);
  apply();
});
systemIsDark.addEventListener("change", apply);
apply();
