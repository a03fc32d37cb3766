export function Brand() {
  return (
    <a class="brand" href="/">
      <img src="/logo.svg" alt="" width={24} height={24} />
      Sandbar
    </a>
  );
}
