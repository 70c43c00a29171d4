import java.io.IOException;
import java.io.InputStream;
import java.lang.annotation.Annotation;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Scanner;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.platform.engine.Filter;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.EngineFilter;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;

/** Tells JUnit which tests to find. selection.py writes the file that says so. */
class HwmatrixSelection {
    private final Set<Path> roots;
    private final List<Filter<?>> filters = new ArrayList<>();
    private final List<String> excludedEngines = new ArrayList<>();
    private List<String> engines;

    final List<String> classes = new ArrayList<>();
    /** Those that the build names one by one. They run even if they are not to be discovered. */
    final List<String> namedClasses = new ArrayList<>();
    /** Whether JUnit searches the roots itself, which also finds tests that are not classes. */
    boolean isSearched;
    /** Whether a build has decided which engines run, so that a class that none of them takes is no test. */
    boolean followsBuild;
    /** After how many classes with tests a new JVM takes over. 0 means never. */
    int forkEvery;

    HwmatrixSelection(Set<Path> roots) throws IOException {
        this.roots = roots;
        for (String line : Files.readAllLines(Paths.get(System.getenv("HWMATRIX_TEST_SELECTION")))) {
            List<String> fields = Arrays.asList(line.split("\t"));
            List<String> values = fields.subList(1, fields.size());
            switch (fields.get(0)) {
                case "classes": classes.addAll(values); break;
                case "named-classes": namedClasses.addAll(values); break;
                case "search": isSearched = true; break;
                case "build": followsBuild = true; break;
                case "fork-every": forkEvery = Integer.parseInt(values.get(0)); break;
                case "tests": filters.add(byName(values, true)); break;
                case "exclude-tests": filters.add(byName(values, false)); break;
                case "tags": filters.add(TagFilter.includeTags(values)); break;
                case "exclude-tags": filters.add(TagFilter.excludeTags(values)); break;
                case "engines": engines = values; break;
                case "exclude-engines": excludedEngines.addAll(values); break;
                default: throw new IOException("unknown filter: " + line);
            }
        }
    }

    boolean allows(String engine) {
        return (engines == null || engines.contains(engine)) && !excludedEngines.contains(engine);
    }

    /** Says whether the build asks for just this engine. */
    boolean isOnlyFor(String engine) {
        return Arrays.asList(engine).equals(engines);
    }

    /** Starts a request for these engines to look at these classes, and perhaps to search the roots too. */
    LauncherDiscoveryRequestBuilder request(Collection<Class<?>> types, List<String> ofEngines, boolean searches) {
        LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
        types.forEach(type -> request.selectors(DiscoverySelectors.selectClass(type)));
        if (searches) {
            request.selectors(DiscoverySelectors.selectClasspathRoots(roots));
        }
        return request.filters(EngineFilter.includeEngines(ofEngines));
    }

    LauncherDiscoveryRequestBuilder filtered(LauncherDiscoveryRequestBuilder request) {
        return request.filters(filters.toArray(new Filter<?>[0]));
    }

    boolean hasFilters() {
        return !filters.isEmpty();
    }

    /**
     * Loads a class as far as JUnit would, which runs none of its code.
     * JUnit's search passes over a class that it cannot load, so that is given to `unloadable`, and null is returned.
     */
    static Class<?> load(String name, BiConsumer<String, Throwable> unloadable) {
        Class<?> type = null;
        try {
            type = Class.forName(name, false, Thread.currentThread().getContextClassLoader());
            if ((type.getModifiers() & (Modifier.ABSTRACT | Modifier.PRIVATE)) == 0) {
                type.getMethods();
                for (Class<?> each = type; each != null; each = each.getSuperclass()) {
                    each.getDeclaredMethods();
                }
            }
            return type;
        } catch (ClassNotFoundException | LinkageError | SecurityException error) {
            if (type == null || mayHaveTests(type)) {
                unloadable.accept(name, error);
            }
            return null;
        }
    }

    /** Says whether a class is a concrete subclass of one that need not be on the class path. */
    static boolean isA(Class<?> type, String parent) {
        try {
            return !Modifier.isAbstract(type.getModifiers())
                    && Class.forName(parent, false, type.getClassLoader()).isAssignableFrom(type);
        } catch (ClassNotFoundException | LinkageError absent) {
            return false;
        }
    }

    static boolean isAnnotated(Annotation[] annotations, String name) {
        return Arrays.stream(annotations).anyMatch(each -> each.annotationType().getName().equals(name));
    }

    /** Says whether a class whose methods cannot be listed inherits anything, or has any annotation. */
    private static boolean mayHaveTests(Class<?> type) {
        InputStream file = type.getResourceAsStream("/" + type.getName().replace('.', '/') + ".class");
        if (file == null || type.getSuperclass() != Object.class || type.getInterfaces().length > 0) {
            return true;
        }
        try (Scanner bytes = new Scanner(file, "ISO-8859-1")) {
            return bytes.findWithinHorizon("RuntimeVisibleAnnotations|junit/", 0) != null;
        }
    }

    private static PostDiscoveryFilter byName(List<String> expressions, boolean keepsMatches) {
        Pattern pattern = Pattern.compile(expressions.stream().collect(Collectors.joining(")|(?:", "(?:", ")")));
        return test -> FilterResult.includedIf(matches(pattern, test) == keepsMatches);
    }

    /** Says whether a test, or a class around it, has a matching name. */
    private static boolean matches(Pattern pattern, TestDescriptor test) {
        TestSource source = test.getSource().orElse(null);
        String name = null;
        if (source instanceof MethodSource) {
            name = ((MethodSource) source).getClassName() + "#" + ((MethodSource) source).getMethodName();
        } else if (source instanceof ClassSource) {
            name = ((ClassSource) source).getClassName() + "#";
        }
        return name != null && pattern.matcher(name.replace('.', '/')).matches()
                || test.getParent().map(parent -> matches(pattern, parent)).orElse(false);
    }
}
