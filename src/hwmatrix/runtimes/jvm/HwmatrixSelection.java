import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.Modifier;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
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
    /**
     * Starts a request for the tests in these class-path roots that the file selects.
     * JUnit's search passes over a class that it cannot load, so each of those is given to `unloadable`.
     */
    static LauncherDiscoveryRequestBuilder request(Set<Path> roots, BiConsumer<String, Throwable> unloadable)
            throws IOException {
        LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
        boolean listsClasses = false;
        for (String line : Files.readAllLines(Paths.get(System.getenv("HWMATRIX_TEST_SELECTION")))) {
            List<String> fields = Arrays.asList(line.split("\t"));
            List<String> values = fields.subList(1, fields.size());
            switch (fields.get(0)) {
                case "classes":
                    listsClasses = true;
                    values.stream().filter(name -> loads(name, unloadable))
                            .forEach(name -> request.selectors(DiscoverySelectors.selectClass(name)));
                    break;
                case "searched-classes": values.forEach(name -> loads(name, unloadable)); break;
                case "tests": request.filters(byName(values, true)); break;
                case "exclude-tests": request.filters(byName(values, false)); break;
                case "tags": request.filters(TagFilter.includeTags(values)); break;
                case "exclude-tags": request.filters(TagFilter.excludeTags(values)); break;
                case "engines": request.filters(EngineFilter.includeEngines(values)); break;
                case "exclude-engines": request.filters(EngineFilter.excludeEngines(values)); break;
                default: throw new IOException("unknown filter: " + line);
            }
        }
        return listsClasses ? request : request.selectors(DiscoverySelectors.selectClasspathRoots(roots));
    }

    /** Loads a class as far as JUnit would, which runs none of its code. */
    private static boolean loads(String name, BiConsumer<String, Throwable> unloadable) {
        Class<?> type = null;
        try {
            type = Class.forName(name, false, Thread.currentThread().getContextClassLoader());
            if ((type.getModifiers() & (Modifier.ABSTRACT | Modifier.PRIVATE)) == 0) {
                type.getMethods();
                for (Class<?> each = type; each != null; each = each.getSuperclass()) {
                    each.getDeclaredMethods();
                }
            }
            return true;
        } catch (ClassNotFoundException | LinkageError | SecurityException error) {
            if (type == null || mayHaveTests(type)) {
                unloadable.accept(name, error);
            }
            return false;
        }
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
