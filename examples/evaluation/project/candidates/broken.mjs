export const slugify = (title) => title;
