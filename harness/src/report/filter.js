// Filters the findings of the HTML report. Without it the page shows them all.
(() => {
  const form = /** @type {HTMLFormElement} */ (document.getElementById("filter"));
  const status = /** @type {HTMLElement} */ (document.getElementById("shown"));

  /** @type {(root: ParentNode, selector: string) => HTMLElement[]} */
  const all = (root, selector) => Array.from(root.querySelectorAll(selector));

  /** @type {(finding: HTMLElement, wanted: FormData) => boolean} */
  function matches({ dataset }, wanted) {
    const [symptom, dtype, reach, operator] = ["symptom", "dtype", "reach", "operator"].map((name) =>
      String(wanted.get(name)).trim().toLowerCase(),
    );
    return (
      (!symptom || dataset.symptom === symptom) &&
      (!dtype || String(dataset.dtypes).split(" ").includes(dtype)) &&
      (!reach || dataset.reach === reach) &&
      String(dataset.operator).toLowerCase().includes(operator) &&
      !(wanted.has("hide-refusals") && dataset.symptom === "refused")
    );
  }

  function filter() {
    const wanted = new FormData(form);
    for (const finding of all(document, ".finding")) {
      finding.hidden = !matches(finding, wanted);
    }
    for (const part of all(document, ".group, .harm")) {
      part.hidden = !part.querySelector(".finding:not([hidden])");
    }
    const [findings, groups] = [".finding", ".group"].map((name) => all(document, `${name}:not([hidden])`).length);
    status.textContent = `Shown: ${findings} finding${findings === 1 ? "" : "s"} in ${groups} group${groups === 1 ? "" : "s"}`;
  }

  /** A link may lead into a group that is closed or filtered out. */
  function reveal() {
    const target = document.getElementById(location.hash.slice(1));
    if (target?.closest("[hidden]")) {
      form.reset();
      filter();
    }
    for (let open = target?.closest("details"); open; open = open.parentElement?.closest("details")) {
      open.open = true;
    }
    target?.scrollIntoView();
  }

  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", reveal);
  filter();
  reveal();
})();
