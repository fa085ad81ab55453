for (const field of document.querySelectorAll(".command textarea")) {
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.addEventListener("click", () => {
    // Unlike the Clipboard API, this also works on a page that is served over plain HTTP.
    field.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
  field.after(button);
}
