export const slug = (title) => title.toLowerCase().match(/\w+/g).join("-");
