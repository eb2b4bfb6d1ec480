// Gradio puts a refused file's name into its message as HTML, before the server has seen it.
{
  const realName = Object.getOwnPropertyDescriptor(File.prototype, "name").get;
  const lookalikes = { "<": "＜", ">": "＞", "&": "＆" };
  Object.defineProperty(File.prototype, "name", {
    get() {
      return realName.call(this).replace(/[<>&]/g, (mark) => lookalikes[mark]);
    },
  });
}
